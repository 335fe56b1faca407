WITH /* panels/parts/steps */, /* panels/parts/collectors */
SELECT toFloat64(sum(rejected_records)) AS value
FROM collectors
WHERE timestamp >= down(since_s, 1) AND timestamp < toDateTime64(until_s + 1, 3)
HAVING count() > 0
