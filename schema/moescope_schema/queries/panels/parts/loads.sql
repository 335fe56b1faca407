/* panels/parts/shape */,
multiIf(
    empty({tenant:Array(String)}), 'replica', empty({replica:Array(String)}), 'tenant', 'replica and tenant'
) AS chosen_split,
notEmpty({replica:Array(String)}) OR notEmpty({tenant:Array(String)}) AS is_split,
loads AS
(
    SELECT
        span_s, start, layer_idx, token_counts, dropped_counts, ungated_counts, gate_sums,
        estimated_us, timed_steps, measured_us, measured_calls
    FROM expert_rollups FINAL
    WHERE NOT is_split AND /* panels/parts/of_model */ AND NOT capture_broken
        AND /* panels/parts/of_phases */ AND /* panels/parts/of_layers */
    UNION ALL
    SELECT span_s, start, layer_idx, token_counts, dropped_counts, ungated_counts, /* breakdowns/gate_sums */, [], 0, [], []
    FROM expert_breakdowns FINAL
    WHERE is_split AND split = chosen_split AND /* panels/parts/of_model */
        AND /* panels/parts/of_replicas */ AND /* panels/parts/of_tenants */
        AND /* panels/parts/of_phases */ AND /* panels/parts/of_layers */
)
