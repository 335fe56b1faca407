WITH /* panels/parts/steps */, /* panels/parts/collectors */
SELECT toFloat64(sum(rejected_records)) AS value
FROM collectors
WHERE timestamp >= toDateTime(since_s) AND timestamp < toDateTime64(until_s + 1, 3)
HAVING count() > 0
