WITH /* panels/parts/gateway_spans */
SELECT sumIf(events, is_hit) / sum(events) AS value
FROM spans
WHERE outcome != 'decision'
HAVING sum(events) > 0
