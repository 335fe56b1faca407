WITH
    /* panels/parts/layer_steps */,
    /* panels/parts/variation */ AS variation,
    points AS
    (
        SELECT at_s, name, measured
        FROM (SELECT at_s, [avg(variation), max(variation)] AS both FROM layer_steps GROUP BY at_s)
        ARRAY JOIN ['mean of layers', 'highest layer'] AS name, both AS measured
    )
/* panels/parts/as_series */
