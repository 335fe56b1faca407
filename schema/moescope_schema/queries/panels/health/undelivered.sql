WITH /* panels/parts/steps */
SELECT toFloat64(countIf(state = 'failed' OR (state = 'pending' AND attempts > 0))) AS value
FROM moe_deliveries
WHERE timestamp >= toDateTime(since_s) AND timestamp < toDateTime64(until_s + 1, 3)
HAVING count() > 0
