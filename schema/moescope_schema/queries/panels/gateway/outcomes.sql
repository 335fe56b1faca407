WITH /* panels/parts/gateway_spans */
SELECT time, kind.2 AS series, sumIf(events, outcome = kind.1) / sum(events) AS value
FROM spans
ARRAY JOIN [('exact', 'exact hit'), ('similar', 'similar hit'), ('miss', 'miss'), ('failed', 'Redis failed')] AS kind
WHERE outcome != 'decision'
GROUP BY time, series
ORDER BY time, series
