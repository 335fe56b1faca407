WITH
    /* panels/parts/steps */,
    /* panels/parts/shape */,
    /* panels/parts/gpus */,
    points AS
    (
        SELECT at_s, name, measured
        FROM
        (
            SELECT at_s, count() AS replicas, [avg(own), min(own)] AS both
            FROM
            (
                SELECT step_of(start) AS at_s, avg(balance) AS own
                FROM gpus
                WHERE /* panels/parts/in_steps */
                GROUP BY at_s, replica
            )
            GROUP BY at_s
        )
        ARRAY JOIN ['mean', 'worst replica'] AS name, both AS measured
        WHERE replicas > 1 OR name = 'mean'
    )
/* panels/parts/as_series */
