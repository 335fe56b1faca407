traffic AS
(
    SELECT *
    FROM traffic_rollups FINAL
    WHERE /* panels/parts/of_model */ AND /* panels/parts/of_replicas */
        AND /* panels/parts/of_phases */ AND /* panels/parts/of_tenants */
)
