/* panels/parts/rank_steps */,
/* panels/parts/gpus */,
-- The default of the rule SlowRank.
(ratio -> ratio > 1.5 OR ratio < 1 / 1.5) AS stands_out,
latest AS
(
    SELECT
        replica, rank, argMax(gpu, at_s) AS gpu_id, argMax(size, at_s) AS replica_size,
        argMax(time_ratio, at_s) AS slowness, argMax(token_ratio, at_s) AS own_load,
        greatest(min(at_s), maxIf(at_s + stride_s, NOT stands_out(time_ratio))) AS began_s
    FROM rank_steps
    GROUP BY replica, rank
    HAVING maxIfOrNull(at_s, time_ratio IS NOT NULL) >= step_of(data_to_s - 120)
),
served AS
(
    SELECT replica, sumForEach(gpu_tokens) / arrayAvg(sumForEach(gpu_tokens)) AS loads
    FROM gpus
    WHERE span_s = step_span_s AND start >= toDateTime(step_of(data_to_s)) AND start < toDateTime(end_step_s)
    GROUP BY replica
),
stragglers AS
(
    SELECT
        toString(replica) AS served_by, rank, gpu_id, slowness,
        -- Its own tokens explain a rank's time, and so do the picks of its experts, where GPU n is rank n.
        if(length(loads) = replica_size, greatest(ifNull(own_load, 0), loads[rank + 1]), own_load) AS load,
        multiIf(
            NOT stands_out(slowness), 'like its peers',
            slowness > 1, if(stands_out(slowness / greatest(ifNull(load, 1), 1)) AND slowness > ifNull(load, 1), 'slow', 'has more load'),
            stands_out(slowness / least(ifNull(own_load, 1), 1)), 'the others may wait for it',
            'has less load'
        ) AS reading,
        if(stands_out(slowness), toDateTime64(began_s, 3, 'UTC'), NULL) AS since
    FROM latest
    LEFT JOIN served USING (replica)
)
