WITH
    /* panels/parts/steps */,
    /* panels/parts/shape */,
    /* panels/parts/traffic */,
    /* panels/parts/is_whole */,
    -- The steps in which a rank reported. Soon after one, no traffic is 0; otherwise it is unknown.
    assumeNotNull((
        SELECT (groupUniqArray(step_of(start)), toInt64(max(last_seen)))
        FROM rank_rollups
        WHERE model = {model:String} AND /* panels/parts/of_replicas */ AND /* panels/parts/in_steps */
    )) AS heard,
    phases AS
    (
        SELECT if(phase = '', 'unknown phase', phase) AS name, mapFromArrays(groupArray(at_s), groupArray(rate)) AS rates
        FROM
        (
            -- Averaged over the layers, since the ranks of a pipeline each count the same tokens.
            SELECT step_of(start) AS at_s, phase, sum((picks + dropped_picks) / top_k) / shape_layers / stride_s AS rate
            FROM traffic
            WHERE /* panels/parts/in_steps */ AND top_k > 0
            GROUP BY at_s, phase
        )
        GROUP BY phase
    )
SELECT
    toDateTime64(at_s, 3, 'UTC') AS time,
    toString(name) AS series,
    if(mapContains(rates, at_s) OR arrayExists(s -> s <= at_s AND at_s < s + 120, heard.1), rates[at_s], NULL) AS value
FROM phases
ARRAY JOIN range(first_step_s, end_step_s, stride_s) AS at_s
-- A short first step is drawn at once: it is partial anyway, and a new engine should not look idle.
WHERE (is_whole(at_s, heard.2) OR (stride_s <= 60 AND heard.1 = [at_s])) AND at_s < greatest(until_s, first_step_s + 1)
ORDER BY time, series
