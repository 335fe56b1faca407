WITH
    /* panels/parts/rank_steps */,
    points AS
    (
        SELECT at_s, name, measured
        FROM (SELECT at_s, [quantileExactInclusive(0.5)(layer_us), max(layer_us)] AS both FROM rank_steps GROUP BY at_s)
        ARRAY JOIN ['median rank', 'slowest rank'] AS name, both AS measured
    )
/* panels/parts/as_series */
