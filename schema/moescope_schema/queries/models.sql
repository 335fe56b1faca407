-- Each revision and shape of each model with traffic in the range, the most recently active first.
SELECT
    model AS name,
    revision,
    experts,
    toUnixTimestamp64Milli(min(first_seen)) AS first_seen_ms,
    toUnixTimestamp64Milli(max(last_seen)) AS last_seen_ms
FROM expert_rollups
WHERE span_s = 3600
    AND start >= toDateTime(intDiv({since:UInt32}, 3600) * 3600)
    AND last_seen >= toDateTime(intDiv({since:UInt32}, 10) * 10)
GROUP BY model, revision, experts
ORDER BY last_seen_ms DESC, name
