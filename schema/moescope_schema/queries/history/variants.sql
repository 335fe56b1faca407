-- Each revision and shape of each model with traffic in the range, the most recently active first.
SELECT
    model AS name,
    revision,
    experts,
    uniqExact(layer_idx) AS layers,
    toUnixTimestamp64Milli(min(first_seen)) AS first_seen_ms,
    toUnixTimestamp64Milli(max(last_seen)) AS last_seen_ms
FROM expert_rollups
WHERE span_s = 3600
    AND start >= toDateTime(intDiv({since:UInt32}, 3600) * 3600) AND start < toDateTime({until:UInt32})
    AND last_seen >= toDateTime({since:UInt32}) AND first_seen < toDateTime64({until:UInt32}, 3)
GROUP BY model, revision, experts
ORDER BY last_seen_ms DESC, name
