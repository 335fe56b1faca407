-- The columns of `GpuLoad`.
SELECT
    CAST(replica, 'String') AS replica,
    avg(arrayAvg(gpu_tokens) / arrayMax(gpu_tokens)) AS balance,
    sumForEach(gpu_tokens) AS gpu_picks,
    toUInt32(start) AS start_s
FROM gpu_rollups FINAL
WHERE span_s = 10 AND model = {model:String} AND arrayMax(gpu_tokens) > 0
    AND start >= toDateTime({since:UInt32}, 'UTC') AND start < toDateTime({until:UInt32}, 'UTC')
GROUP BY start, replica
ORDER BY start
