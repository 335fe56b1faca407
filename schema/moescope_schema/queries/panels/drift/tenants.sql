WITH
    /* panels/parts/minute_steps */,
    /* panels/parts/change */,
    /* panels/parts/traffic */,
    leans AS
    (
        SELECT tenant, /* panels/parts/lean */ AS lean
        FROM
        (
            SELECT tenant, layer_idx, sumForEach(token_counts) AS tokens
            FROM expert_breakdowns FINAL
            WHERE split = if(empty({replica:Array(String)}), 'tenant', 'replica and tenant') AND /* panels/parts/of_model */
                AND /* panels/parts/of_replicas */ AND /* panels/parts/of_tenants */
                AND /* panels/parts/of_phases */ AND /* panels/parts/of_layers */
                AND /* panels/parts/in_steps */ AND start >= changed
            GROUP BY tenant, layer_idx
            HAVING arraySum(tokens) > 0
        ) AS own
        JOIN changes USING (layer_idx)
        GROUP BY tenant
    ),
    shares AS
    (
        SELECT
            tenant,
            sumIf(picks, NOT is_later) AS earlier, earlier / nullIf(sum(earlier) OVER (), 0) AS traffic_before,
            sumIf(picks, is_later) AS later, later / nullIf(sum(later) OVER (), 0) AS traffic_now
        FROM (SELECT tenant, picks, start >= changed AS is_later FROM traffic WHERE NOT capture_broken AND /* panels/parts/in_steps */)
        GROUP BY tenant
    )
SELECT toString(tenant) AS sender, lean * traffic_now AS caused, traffic_before, traffic_now
FROM shares
LEFT JOIN leans USING (tenant)
WHERE tenant != ''
ORDER BY caused DESC NULLS LAST, traffic_now DESC, sender
LIMIT 20
