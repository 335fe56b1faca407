WITH
    /* panels/parts/minute_steps */,
    /* panels/parts/is_whole */,
    replicas AS
    (
        SELECT
            step_of(start) AS heard_s, uniqExact(rank) AS heard, max(ranks) AS expected,
            max(toInt64(max(last_seen))) OVER () AS latest_s,
            leadInFrame(heard_s, 1, end_step_s) OVER (
                PARTITION BY replica ORDER BY heard_s ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING
            ) AS next_s,
            -- One that stops without closing is still expected, for as long as the other panels remember it.
            least(next_s, heard_s + if(argMax(state, last_seen) = 'closed', 1, 900)) AS expected_to_s
        FROM rank_rollups
        WHERE model = {model:String} AND /* panels/parts/of_replicas */ AND /* panels/parts/in_steps */
        GROUP BY heard_s, replica
    ),
    points AS
    (
        SELECT at_s, name, sum(each) AS measured
        FROM replicas
        ARRAY JOIN range(heard_s, expected_to_s, stride_s) AS at_s
        ARRAY JOIN ['reporting', 'expected'] AS name, [if(at_s = heard_s, heard, 0), expected] AS each
        WHERE is_whole(at_s, latest_s) AND at_s < greatest(until_s, first_step_s + 1)
        GROUP BY at_s, name
    )
/* panels/parts/as_series */
