-- Computes these spans of 10 seconds again, from all their windows.
INSERT INTO expert_rollups
(
    span_s, model, start, revision, experts, phase, capture_broken, layer_idx, checksum, first_seen, last_seen,
    token_counts, dropped_counts, ungated_counts, gate_sums, time_us, timed_steps,
    has_measured_time, has_estimated_time
)
WITH
    arraySum(expert_latency_us) > 0 AS is_measured,
    -- A window's steps are split between its buckets by picks, so that they count once.
    if(layer_latency_us IS NULL, 0, steps / greatest(layer_picks, 1)) AS steps_per_pick
SELECT
    10, model, toStartOfInterval(timestamp, INTERVAL 10 SECOND) AS start,
    revision, experts, phase, capture_broken, layer_idx,
    sum(version + 1), min(timestamp), max(timestamp),
    sumForEach(token_counts),
    sumForEach(dropped_counts),
    sumForEachIf(token_counts, NOT has_gates),
    sumForEach(arrayMap((count, gate) -> count * reinterpretAsFloat32(gate), token_counts, gate_bits)),
    sumForEach(token_counts * if(is_measured, 0, ifNull(layer_latency_us, 0) * steps_per_pick))
        + arrayResize(sumForEach(expert_latency_us * steps), experts),
    sum(picks * steps_per_pick),
    max(is_measured),
    max(layer_latency_us IS NOT NULL AND picks > 0 AND NOT is_measured)
FROM layer_loads FINAL
WHERE model IN {models:Array(String)} AND start IN {starts:Array(DateTime('UTC'))}
GROUP BY model, start, revision, experts, phase, capture_broken, layer_idx
