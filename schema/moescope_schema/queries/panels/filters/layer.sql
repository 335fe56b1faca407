WITH /* panels/parts/steps */, /* panels/parts/shape */
SELECT toString(layer_idx) AS value, value AS label
FROM expert_rollups
WHERE /* panels/parts/of_model */ AND /* panels/parts/in_range */
GROUP BY layer_idx
ORDER BY layer_idx
