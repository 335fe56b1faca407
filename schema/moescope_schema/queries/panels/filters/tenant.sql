-- The busiest thousand.
WITH /* panels/parts/steps */
SELECT toString(tenant) AS value, value AS label
FROM
(
    SELECT tenant
    FROM traffic_rollups FINAL
    WHERE model = {model:String} AND /* panels/parts/in_range */ AND tenant != ''
    GROUP BY tenant
    ORDER BY sum(picks) DESC, tenant
    LIMIT 1000
)
ORDER BY value
