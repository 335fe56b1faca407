-- The last reading of each of these cumulative counters in a range; with none named, of all.
SELECT series, argMax(value, timestamp) AS last_value
FROM expert_points
WHERE stream IN {streams:Array(UInt64)}
    AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32}, 9)
    AND counts_since_ns > 0 AND (empty({series:Array(UInt64)}) OR series IN {series:Array(UInt64)})
GROUP BY series
