-- As alerts/routing, in spans that are shorter than the rollups'. The last one ends at `until`.
SELECT
    CAST(phase, 'String') AS phase,
    experts,
    roundDown(toUnixTimestamp64Milli(timestamp), {starts_ms:Array(Int64)}) / 1000 AS start_s,
    layer_idx,
    /* history/sums_of_windows */
FROM layer_loads FINAL
WHERE model = {model:String} AND NOT capture_broken
    AND timestamp >= toDateTime64({since:UInt32}, 3, 'UTC') AND timestamp < toDateTime64({until:UInt32}, 3, 'UTC')
GROUP BY phase, experts, start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
