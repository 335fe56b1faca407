ranks AS
(
    SELECT *, layers_hash, arrayMap(layer_idx -> /* panels/parts/of_layers */, layer_ids) AS is_chosen
    FROM rank_rollups FINAL
    WHERE /* panels/parts/of_model */ AND /* panels/parts/of_replicas */
)
