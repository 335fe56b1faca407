WITH /* panels/parts/steps */
SELECT DISTINCT toString(replica) AS value, if(value = '', '(none)', value) AS label
FROM rank_rollups
WHERE model = {model:String} AND /* panels/parts/in_range */
ORDER BY length(value), value
LIMIT 1000
