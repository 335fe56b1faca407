WITH /* panels/parts/layer_steps */
SELECT y, x, values, layer
FROM
(
    SELECT concat('L', toString(layer_idx), ' E', toString(expert)) AS y, /* panels/parts/over_steps */, toString(layer_idx) AS layer, layer_idx, expert
    FROM layer_steps
    ARRAY JOIN range(shape_experts) AS expert, tokens * (shape_experts / picks) AS measured
    GROUP BY layer_idx, expert
    ORDER BY max(measured) DESC, layer_idx, expert
    LIMIT if(length({layer:Array(String)}) = 1, 512, 32)
)
ORDER BY layer_idx, expert
