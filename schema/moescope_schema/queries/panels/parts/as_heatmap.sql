-- `cells` as a heatmap with layers along x. It keeps the 128 lines with the highest values.
SELECT y, x, arrayMap(layer -> arrayPushFront(known, nan)[indexOf(its_layers, layer) + 1], x) AS values
FROM
(
    SELECT
        y, any(position) AS place, groupArray(toUInt32(layer_idx)) AS its_layers, groupArray(toFloat64(measured)) AS known,
        arraySort(groupUniqArrayArray(its_layers) OVER ()) AS x
    FROM cells
    WHERE isFinite(measured)
    GROUP BY y
    ORDER BY arrayMax(known) DESC, y
    LIMIT 128
)
ORDER BY place
