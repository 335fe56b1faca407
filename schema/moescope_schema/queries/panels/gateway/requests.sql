WITH /* panels/parts/gateway_spans */
SELECT toFloat64(sumIf(events, model != '')) AS value
FROM spans
HAVING count() > 0
