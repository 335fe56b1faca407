WITH /* panels/placement/parts/outlook */
SELECT toString(layer_idx) AS label, avg(achievable - balance_now) AS value
FROM outlook
GROUP BY layer_idx
ORDER BY layer_idx
