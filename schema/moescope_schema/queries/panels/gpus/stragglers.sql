WITH
    /* panels/parts/rank_steps */,
    (ratio -> greatest(ratio, 1 / ratio)) AS distance,
    (ratio -> ratio >= 1.25 OR ratio <= 0.5) AS stands_out
SELECT
    toString(replica) AS served_by, rank, argMax(gpu, at_s) AS gpu_id,
    argMax(time_ratio, at_s) AS slowness, argMax(token_ratio, at_s) AS load,
    multiIf(
        NOT stands_out(slowness), 'like its peers',
        slowness < 1, 'the others may wait for it',
        ifNull(load, 1) >= sqrt(slowness), 'has more tokens',
        'slow'
    ) AS reading,
    if(
        stands_out(slowness),
        toDateTime64(greatest(min(at_s), maxIf(at_s + stride_s, NOT stands_out(time_ratio))), 3, 'UTC'),
        NULL
    ) AS since
FROM rank_steps
WHERE time_ratio IS NOT NULL
GROUP BY replica, rank
HAVING max(at_s) >= step_of(data_to_s - 120)
ORDER BY distance(slowness) DESC, replica, rank
LIMIT 20
