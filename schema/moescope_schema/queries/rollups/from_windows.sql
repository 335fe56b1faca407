-- Computes these spans of 10 seconds again, from all their windows.
INSERT INTO expert_rollups
(
    span_s, model, start, revision, experts, phase, capture_broken, layer_idx, checksum, first_seen, last_seen,
    token_counts, dropped_counts, ungated_counts, gate_sums,
    estimated_us, timed_steps, measured_us, measured_calls
)
WITH
    -- A window's steps are split between its buckets by picks, so that they count once.
    if(layer_latency_us IS NULL, 0, steps / greatest(layer_picks, 1)) AS steps_per_pick
SELECT
    10, model, toStartOfInterval(timestamp, INTERVAL 10 SECOND) AS start,
    revision, experts, phase, capture_broken, layer_idx,
    sum(version + 1), min(timestamp), max(timestamp),
    sumForEach(token_counts),
    sumForEach(dropped_counts),
    sumForEachIf(token_counts, NOT has_gates),
    sumForEach(/* shared/gate_sums */),
    sumForEach(token_counts * (ifNull(layer_latency_us, 0) * steps_per_pick)),
    sum(picks * steps_per_pick),
    sumForEach(arrayMap((time_us, calls) -> time_us * calls, expert_latency_us, expert_calls)),
    sumForEach(expert_calls)
FROM layer_loads FINAL
WHERE model IN {models:Array(String)} AND start IN {starts:Array(DateTime('UTC'))}
GROUP BY model, start, revision, experts, phase, capture_broken, layer_idx
