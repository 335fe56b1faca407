WITH /* panels/parts/steps */, /* panels/parts/drift */
SELECT toString(layer_idx) AS y, /* panels/parts/over_steps */
FROM
(
    SELECT at_s, layer_idx, max(highest) AS measured
    FROM
    (
        SELECT step_of(timestamp) AS at_s, layer_ids, maxForEach(layer_scores) AS scores
        FROM drift
        GROUP BY at_s, layer_ids
    )
    ARRAY JOIN layer_ids AS layer_idx, scores AS highest
    WHERE /* panels/parts/of_layers */
    GROUP BY at_s, layer_idx
)
GROUP BY layer_idx
ORDER BY layer_idx
