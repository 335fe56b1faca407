-- A span that has begun to expire is left alone, or its rollup would lose what the raw data has.
SELECT DISTINCT model, toUInt32(toStartOfInterval(timestamp, INTERVAL 10 SECOND)) AS start
FROM layer_loads
WHERE arrived >= toDateTime({since:UInt32}) AND timestamp >= toDateTime({oldest:UInt32} + 10)
