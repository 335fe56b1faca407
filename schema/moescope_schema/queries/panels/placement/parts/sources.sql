/* panels/parts/minute_steps */,
/* panels/parts/shape */,
placements AS
(
    SELECT
        replica, layer_idx, since, since_ns, gpus AS gpu_count, physical_to_logical AS held,
        toInt64(physical_to_logical.size0) AS slot_count
    FROM layer_placements
    WHERE /* panels/parts/of_model */ AND /* panels/parts/of_replicas */ AND /* panels/parts/of_layers */
        AND since < toDateTime64(until_s + 1, 3)
),
replica_loads AS
(
    SELECT replica, layer_idx, start, token_counts
    FROM expert_breakdowns FINAL
    WHERE span_s = finest_s AND split = 'replica' AND /* panels/parts/of_model */
        AND /* panels/parts/of_replicas */ AND /* panels/parts/of_layers */
)
