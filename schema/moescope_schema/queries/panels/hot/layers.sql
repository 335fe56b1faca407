WITH /* panels/parts/layers */
SELECT toString(layer_idx) AS label, /* panels/parts/variation */ AS value
FROM layers
ORDER BY layer_idx
