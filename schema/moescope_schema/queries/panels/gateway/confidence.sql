WITH /* panels/parts/gateway_spans */
SELECT time, toString(model) AS series, sum(confidence_sum) / sum(events) AS value
FROM spans
WHERE model != ''
GROUP BY time, series
ORDER BY time, series
LIMIT 30 BY time
