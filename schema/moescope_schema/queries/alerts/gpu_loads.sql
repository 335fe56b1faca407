-- The columns of `GpuLoad`.
SELECT
    indexOf({models:Array(String)}, model) AS place,
    CAST(replica, 'String') AS replica,
    avg(arrayAvg(gpu_tokens) / arrayMax(gpu_tokens)) AS balance,
    sumForEach(gpu_tokens) AS gpu_picks,
    toUInt32(start) AS start_s
FROM gpu_rollups FINAL
PREWHERE /* alerts/rollups_in_ranges */
WHERE arrayMax(gpu_tokens) > 0
GROUP BY model, start, replica
ORDER BY start
