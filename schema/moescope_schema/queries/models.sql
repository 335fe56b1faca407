-- Models with picks in the range, the most recently active first, each with its newest shape.
SELECT
    model AS name,
    argMax(experts, timestamp) AS newest_experts,
    uniqExact(experts) > 1 AS has_other_shapes,
    toUnixTimestamp64Milli(max(timestamp)) AS last_seen_ms
FROM layer_windows
WHERE timestamp > fromUnixTimestamp64Milli({since_ms:Int64})
GROUP BY model
ORDER BY last_seen_ms DESC, name
