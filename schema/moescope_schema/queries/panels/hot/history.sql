WITH /* panels/parts/layer_steps */
SELECT
    concat('L', toString(layer_idx), ' E', toString(expert)) AS y,
    /* panels/parts/step_starts */ AS x,
    arrayMap(at -> arrayPushFront(ratios, nan)[indexOf(starts, at) + 1], x) AS values
FROM
(
    SELECT layer_idx, expert, starts, ratios
    FROM
    (
        SELECT layer_idx, groupArray(toUInt32(at_s)) AS starts, groupArrayForEach(tokens * (shape_experts / picks)) AS by_expert
        FROM layer_steps
        GROUP BY layer_idx
    )
    ARRAY JOIN range(shape_experts) AS expert, by_expert AS ratios
    ORDER BY arrayMax(ratios) DESC, layer_idx, expert
    LIMIT if(length({layer:Array(String)}) = 1, 512, 32)
)
ORDER BY layer_idx, expert
