WITH
    /* panels/parts/steps */,
    /* panels/parts/shape */,
    /* panels/parts/gpus */,
    /* panels/parts/ranks */,
    points AS
    (
        -- A layer takes as long as its busiest GPU, which has 1 / balance of the mean load.
        SELECT step_of(start) AS at_s, 'by load (estimate)' AS name, 1 - avg(balance) AS measured
        FROM gpus
        WHERE /* panels/parts/in_steps */
        GROUP BY at_s
        UNION ALL
        -- Ranks are compared span by span. To sum each rank's step first would hold every rank's arrays in memory.
        SELECT step_of(start) AS at_s, 'by measured time', 1 - sum(arraySum(mean_us)) / sum(arraySum(longest_us))
        FROM
        (
            SELECT start, avgForEach(layer_us) AS mean_us, maxForEach(layer_us) AS longest_us
            FROM
            (
                SELECT
                    start, replica, layers_hash, rank,
                    arrayMap((us, n, chosen) -> chosen * us / greatest(n, 1), time_us, timed_steps, is_chosen) AS layer_us
                FROM ranks
                WHERE /* panels/parts/in_steps */ AND arraySum(layer_us) > 0
            )
            GROUP BY start, replica, layers_hash
            HAVING min(rank) < max(rank)
        )
        GROUP BY at_s
    )
/* panels/parts/as_series */
