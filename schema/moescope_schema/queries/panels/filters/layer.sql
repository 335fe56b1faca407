WITH /* panels/parts/steps */, /* panels/parts/shape */
SELECT toString(layer_idx) AS value, value AS label
FROM expert_rollups
WHERE /* panels/parts/of_model */ AND covers(span_s, start, from_s, to_s)
GROUP BY layer_idx
ORDER BY layer_idx
