-- The second by which each of these counters has been read again, if it ever was.
SELECT max(second) AS latest
FROM
(
    SELECT toUInt32(min(timestamp)) AS second
    FROM expert_points
    WHERE stream IN {streams:Array(UInt64)} AND timestamp >= toDateTime({since:UInt32}) AND series IN {series:Array(UInt64)}
    GROUP BY series
)
