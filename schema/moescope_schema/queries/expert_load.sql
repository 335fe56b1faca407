-- One row per layer of one model, with arrays over its experts. Gate scores and latencies are means
-- over the windows that know them, and NaN if none does.
WITH arraySum(expert_latency_us) > 0 AS is_measured
SELECT
    layer_idx,
    sumForEach(token_counts) AS picks,
    arrayMap(
        (weight, count) -> weight / count,
        arrayResize(sumForEachIf(gate_sums, has_gates), {experts:UInt16}),
        arrayResize(sumForEachIf(token_counts, has_gates), {experts:UInt16})
    ) AS gate_score,
    -- A window's steps are split between its buckets by picks, so that they count once.
    sumIf(steps * arraySum(token_counts) / layer_picks, layer_latency_us IS NOT NULL) AS timed_steps,
    arrayMap(
        (estimated_us, measured_us) -> (estimated_us + measured_us) / timed_steps,
        sumForEach(token_counts * if(is_measured, 0, ifNull(layer_latency_us, 0) * steps / layer_picks)),
        arrayResize(sumForEach(expert_latency_us * steps), {experts:UInt16})
    ) AS latency_us,
    max(is_measured) AND NOT max(layer_latency_us IS NOT NULL AND NOT is_measured) AS latency_is_measured
FROM layer_windows FINAL
WHERE model = {model:String}
    AND timestamp > fromUnixTimestamp64Milli({since_ms:Int64})
    AND experts = {experts:UInt16}
    AND layer_picks > 0
    AND NOT capture_broken
GROUP BY layer_idx
ORDER BY layer_idx
