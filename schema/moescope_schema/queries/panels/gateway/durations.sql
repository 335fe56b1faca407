WITH /* panels/parts/gateway_spans */
SELECT
    time,
    if(outcome = 'decision', 'computing a decision', 'lookup') AS series,
    1000 * sum(duration_sum_ms) / sum(timed_events) AS value
FROM spans
WHERE timed_events > 0
GROUP BY time, series
ORDER BY time, series
