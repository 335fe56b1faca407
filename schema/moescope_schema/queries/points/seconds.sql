SELECT toUInt32(timestamp) AS second, count() AS points
FROM expert_points
WHERE stream IN {streams:Array(UInt64)} AND timestamp >= toDateTime({since:UInt32})
GROUP BY second
ORDER BY second
