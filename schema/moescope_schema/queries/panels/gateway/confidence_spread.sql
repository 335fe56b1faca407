WITH /* panels/parts/gateway_spans */
SELECT concat(toString(tenth / 10), ' to ', toString((tenth + 1) / 10)) AS label, toFloat64(sum(routed)) AS value
FROM spans
ARRAY JOIN range(10) AS tenth, confidence_tenths AS routed
WHERE model != ''
GROUP BY tenth
HAVING value > 0
ORDER BY tenth
