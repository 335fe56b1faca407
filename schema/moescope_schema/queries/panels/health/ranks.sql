WITH
    60 AS shortest_s,
    /* panels/parts/range */,
    points AS
    (
        SELECT at_s, name, measured
        FROM
        (
            SELECT at_s, [sum(heard), sum(expected)] AS both, max(max(seen_s)) OVER () AS latest_s
            FROM
            (
                SELECT step_of(start) AS at_s, uniqExact(rank) AS heard, max(ranks) AS expected, toInt64(max(last_seen)) AS seen_s
                FROM rank_rollups
                WHERE model = {model:String} AND /* panels/parts/of_replicas */ AND in_steps(span_s, start)
                GROUP BY at_s, replica
            )
            GROUP BY at_s
        )
        ARRAY JOIN ['reporting', 'expected'] AS name, both AS measured
        WHERE is_whole(at_s, latest_s)
    )
/* panels/parts/as_series */
