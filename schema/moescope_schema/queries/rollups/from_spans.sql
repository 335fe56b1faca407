-- Computes these spans again, from the shorter ones inside them.
INSERT INTO expert_rollups
(
    span_s, model, start, revision, experts, phase, capture_broken, layer_idx, checksum, first_seen, last_seen,
    token_counts, dropped_counts, ungated_counts, gate_sums,
    estimated_us, timed_steps, measured_us, measured_calls
)
SELECT
    {span_s:UInt16}, model, toStartOfInterval(start, toIntervalSecond({span_s:UInt16})) AS longer_start,
    revision, experts, phase, capture_broken, layer_idx,
    sum(checksum), min(first_seen), max(last_seen),
    sumForEach(token_counts), sumForEach(dropped_counts), sumForEach(ungated_counts),
    sumForEach(gate_sums), sumForEach(estimated_us), sum(timed_steps), sumForEach(measured_us), sumForEach(measured_calls)
FROM expert_rollups FINAL
WHERE span_s = {from_span_s:UInt16}
    AND model IN {models:Array(String)}
    AND longer_start IN {starts:Array(DateTime('UTC'))}
GROUP BY model, longer_start, revision, experts, phase, capture_broken, layer_idx
