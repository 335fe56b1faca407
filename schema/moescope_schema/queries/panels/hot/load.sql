WITH /* panels/parts/layers */
SELECT
    toString(layer_idx) AS y, range(toUInt32(experts)) AS x, ratio AS values,
    CAST(tokens, 'Array(Float64)') AS picks, share AS part, gate_score AS mean_gate,
    arrayResize(latency_us, experts, nan) AS time_per_step
FROM layers
ORDER BY layer_idx
