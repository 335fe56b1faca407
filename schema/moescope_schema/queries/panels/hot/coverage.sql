WITH /* panels/parts/expert_steps */, /* panels/parts/loads */
SELECT least(1, (SELECT sum(arraySum(token_counts)) FROM loads WHERE covers(span_s, start, from_s, to_s)) / sum(picks)) AS value
FROM traffic_rollups FINAL
WHERE model = {model:String} AND covers(span_s, start, from_s, to_s) AND /* panels/parts/of_replicas */
    AND /* panels/parts/of_phases */ AND /* panels/parts/of_tenants */
HAVING sum(picks) > 0
