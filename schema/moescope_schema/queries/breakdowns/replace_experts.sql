SELECT
    {span_s:UInt16}, model, split, start, replica, tenant, request_id, revision, experts, phase, layer_idx,
    sumForEach(token_counts), sumForEach(dropped_counts), sumForEach(ungated_counts),
    arrayMap(total -> bitAnd(reinterpretAsUInt32(toFloat32(total)) + 0x800, 0xFFFFF000), sumForEach(gate_sums))
FROM
(
    SELECT * FROM kept
    UNION ALL
    -- So that a row whose tenant or request is no longer among the busiest is emptied, not left half done.
    SELECT model, toString(split), start, replica, tenant, request_id, revision, experts, phase, layer_idx, [], [], [], []
    FROM expert_breakdowns
    WHERE span_s = {span_s:UInt16} AND /* breakdowns/these_spans */
)
GROUP BY ALL
