WITH /* panels/parts/steps */
SELECT DISTINCT toString(phase) AS value, if(value = '', '(none)', value) AS label
FROM expert_rollups
WHERE model = {model:String} AND covers(span_s, start, from_s, to_s)
ORDER BY value
LIMIT 1000
