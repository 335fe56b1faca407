-- As history/rollups, for one replica. Only the raw data tells replicas apart.
SELECT
    intDiv(toUInt32(timestamp), {span_s:UInt32}) * {span_s:UInt32} AS start_s,
    layer_idx,
    sumForEach(token_counts) AS counts,
    sumForEachIf(token_counts, NOT has_gates) AS ungated,
    CAST(
        sumForEach(arrayMap((count, gate) -> count * reinterpretAsFloat32(gate), token_counts, gate_bits)),
        'Array(Float32)'
    ) AS gates,
    sumForEach(dropped_counts) AS drops
FROM layer_loads FINAL
WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
    AND replica = {replica:String} AND ({any_phase:Bool} OR phase = {phase:String}) AND NOT capture_broken
    AND timestamp >= toDateTime64({since:UInt32}, 3, 'UTC') AND timestamp < toDateTime64({until:UInt32}, 3, 'UTC')
GROUP BY start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
