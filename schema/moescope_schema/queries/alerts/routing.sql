-- As history/rollups, for each phase and shape. Revisions are added up: a deploy that shifts routing is a drift.
SELECT
    CAST(phase, 'String') AS phase,
    experts,
    {since:UInt32} + intDiv(toUInt32(start) - {since:UInt32}, {step_s:UInt32}) * {step_s:UInt32} AS start_s,
    layer_idx,
    /* history/sums_of_rollups */
FROM expert_rollups FINAL
WHERE span_s = 10 AND model = {model:String} AND NOT capture_broken
    AND start >= toDateTime({since:UInt32}, 'UTC') AND start < toDateTime({until:UInt32}, 'UTC')
GROUP BY phase, experts, start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
