-- As history/rollups, for one replica. Only the raw data tells replicas apart.
SELECT
    intDiv(toUInt32(timestamp), {span_s:UInt32}) * {span_s:UInt32} AS start_s,
    layer_idx,
    /* history/sums_of_windows */
FROM layer_loads FINAL
WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
    AND replica = {replica:String} AND ({any_phase:Bool} OR phase = {phase:String}) AND NOT capture_broken
    AND timestamp >= toDateTime64({since:UInt32}, 3, 'UTC') AND timestamp < toDateTime64({until:UInt32}, 3, 'UTC')
GROUP BY start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
