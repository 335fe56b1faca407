gpus AS
(
    SELECT *
    FROM gpu_rollups FINAL
    WHERE /* panels/parts/of_model */ AND /* panels/parts/of_replicas */
        AND /* panels/parts/of_layers */ AND isFinite(balance)
)
