WITH
    /* panels/parts/steps */,
    /* panels/parts/shape */,
    /* panels/parts/ranks */,
    points AS
    (
        SELECT at_s, name, measured
        FROM
        (
            SELECT at_s, [avg(loss), max(loss)] AS both
            FROM
            (
                SELECT step_of(start) AS at_s, sum(total) / sum(windows) AS loss
                FROM (SELECT * FROM ranks WHERE /* panels/parts/in_steps */ AND notEmpty(aux_windows))
                ARRAY JOIN layer_ids AS layer_idx, is_chosen AS chosen, aux_losses AS total, aux_windows AS windows
                WHERE chosen AND windows > 0
                GROUP BY at_s, layer_idx
            )
            GROUP BY at_s
        )
        ARRAY JOIN ['mean of layers', 'highest layer'] AS name, both AS measured
    )
/* panels/parts/as_series */
