-- As alerts/routing, in spans that are shorter than the rollups'. The last one ends at `until`.
SELECT
    CAST(phase, 'String') AS phase,
    experts,
    roundDown(toUnixTimestamp64Milli(timestamp), {starts_ms:Array(Int64)}) / 1000 AS start_s,
    layer_idx,
    sumForEach(token_counts) AS counts,
    sumForEachIf(token_counts, NOT has_gates) AS ungated,
    CAST(
        sumForEach(arrayMap((count, gate) -> count * reinterpretAsFloat32(gate), token_counts, gate_bits)),
        'Array(Float32)'
    ) AS gates,
    sumForEach(dropped_counts) AS drops
FROM layer_loads FINAL
WHERE model = {model:String} AND NOT capture_broken
    AND timestamp >= toDateTime64({since:UInt32}, 3, 'UTC') AND timestamp < toDateTime64({until:UInt32}, 3, 'UTC')
GROUP BY phase, experts, start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
