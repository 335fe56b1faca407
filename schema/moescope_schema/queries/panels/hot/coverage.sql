WITH /* panels/parts/expert_steps */, /* panels/parts/loads */
SELECT least(1, (SELECT sum(arraySum(token_counts)) FROM loads WHERE /* panels/parts/in_range */) / sum(picks)) AS value
FROM traffic_rollups FINAL
WHERE model = {model:String} AND /* panels/parts/in_range */ AND /* panels/parts/of_replicas */
    AND /* panels/parts/of_phases */ AND /* panels/parts/of_tenants */
HAVING sum(picks) > 0
