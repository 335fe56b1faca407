WITH /* panels/parts/steps */
SELECT DISTINCT toString(phase) AS value, if(value = '', '(none)', value) AS label
FROM expert_rollups
WHERE model = {model:String} AND /* panels/parts/in_range */
ORDER BY value
LIMIT 1000
