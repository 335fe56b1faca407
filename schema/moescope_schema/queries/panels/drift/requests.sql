WITH /* panels/parts/minute_steps */, /* panels/parts/change */
SELECT
    request_id AS request, toString(any(its_tenant)) AS sender, /* panels/parts/lean */ AS lean,
    sum(arraySum(tokens)) AS picks, toDateTime64(min(minute), 3, 'UTC') AS seen
FROM
(
    SELECT request_id, layer_idx, any(tenant) AS its_tenant, min(start) AS minute, sumForEach(token_counts) AS tokens
    FROM expert_breakdowns FINAL
    WHERE split = 'request' AND /* panels/parts/of_model */
        AND /* panels/parts/of_replicas */ AND /* panels/parts/of_tenants */
        AND /* panels/parts/of_phases */ AND /* panels/parts/of_layers */
        AND span_s = 60 AND start >= greatest(changed, down(greatest(data_to_s - 240, 0), 60)) AND start <= toDateTime(until_s)
    GROUP BY request_id, layer_idx
    HAVING arraySum(tokens) > 0
) AS own
JOIN changes USING (layer_idx)
GROUP BY request_id
ORDER BY lean DESC NULLS LAST, request
LIMIT 20
