-- As history/rollups, for each phase and shape. Revisions are added up: a deploy that shifts routing is a drift.
WITH {sinces:Array(UInt32)}[place] AS first_s, {steps_s:Array(UInt32)}[place] AS step_s
SELECT
    indexOf({models:Array(String)}, model) AS place,
    CAST(phase, 'String') AS phase,
    experts,
    first_s + intDiv(toUInt32(start) - first_s, step_s) * step_s AS start_s,
    layer_idx,
    /* history/sums_of_rollups */
FROM expert_rollups FINAL
PREWHERE /* alerts/rollups_in_ranges */
WHERE NOT capture_broken
GROUP BY place, phase, experts, start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
