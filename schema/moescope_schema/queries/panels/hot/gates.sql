WITH /* panels/parts/layers */
SELECT toString(layer_idx) AS y, range(toUInt32(experts)) AS x, gate_score AS values
FROM layers
WHERE arrayExists(gate -> isFinite(gate), gate_score)
ORDER BY layer_idx
