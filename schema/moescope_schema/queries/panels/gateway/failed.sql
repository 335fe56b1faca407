WITH /* panels/parts/gateway_spans */
SELECT sumIf(events, outcome = 'failed') / sum(events) AS value
FROM spans
WHERE outcome != 'decision'
HAVING sum(events) > 0
