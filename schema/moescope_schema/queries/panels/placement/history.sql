WITH
    /* panels/placement/parts/outlook */,
    (SELECT avgOrNull(achievable) FROM outlook) AS achievable_now,
    points AS
    (
        SELECT at_s, name, measured
        FROM (SELECT step_of(start) AS at_s, avg(balance) AS mean FROM gpus WHERE /* panels/parts/in_steps */ GROUP BY at_s)
        ARRAY JOIN ['balance', 'achievable now'] AS name, [mean, achievable_now] AS measured
        WHERE measured IS NOT NULL
    )
/* panels/parts/as_series */
