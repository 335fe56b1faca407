WITH
    /* panels/parts/layer_steps */,
    (log(picks) - arraySum(arrayMap(n -> n * log(greatest(n, 1)), tokens)) / picks) / log(shape_experts) AS evenness,
    points AS
    (
        SELECT at_s, name, measured
        FROM (SELECT at_s, [avg(evenness), min(evenness)] AS both FROM layer_steps GROUP BY at_s)
        ARRAY JOIN ['mean of layers', 'lowest layer'] AS name, both AS measured
    )
/* panels/parts/as_series */
