WITH /* panels/parts/gateway_spans */
SELECT
    toDateTime64(greatest(first_s, intDiv(toUnixTimestamp(timestamp), step_s) * step_s), 3, 'UTC') AS time,
    line.1 AS series,
    toFloat64(argMax(line.2, score / threshold)) AS value
FROM moe_drift
ARRAY JOIN [('drift', score), ('threshold', threshold)] AS line
WHERE model IN (SELECT DISTINCT gateway FROM spans)
    AND timestamp >= toDateTime(first_s) AND timestamp <= toDateTime({until:UInt32})
GROUP BY time, series
ORDER BY time, series
