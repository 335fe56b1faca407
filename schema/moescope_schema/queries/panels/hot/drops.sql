WITH
    /* panels/parts/expert_steps */,
    /* panels/parts/loads */,
    points AS
    (
        SELECT at_s, name, measured
        FROM
        (
            SELECT at_s, [sum(dropped) / sum(wanted), max(dropped / wanted)] AS both
            FROM
            (
                SELECT step_of(start) AS at_s, sum(arraySum(dropped_counts)) AS dropped, sum(arraySum(token_counts)) + dropped AS wanted
                FROM loads
                WHERE /* panels/parts/in_steps */
                GROUP BY at_s, layer_idx
                HAVING wanted > 0
            )
            GROUP BY at_s
        )
        ARRAY JOIN ['all layers', 'worst layer'] AS name, both AS measured
    )
/* panels/parts/as_series */
