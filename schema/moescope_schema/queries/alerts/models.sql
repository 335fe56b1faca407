-- The end of each model's latest window. Rollups are cheap to search, but lack the senders that count nothing.
SELECT model, max(toUnixTimestamp64Milli(seen)) / 1000 AS latest_s
FROM
(
    SELECT model, last_seen AS seen
    FROM expert_rollups
    WHERE span_s = 3600 AND start >= toDateTime({now:UInt32} - 90000)
    UNION ALL
    SELECT model, timestamp
    FROM window_reports
    WHERE timestamp >= toDateTime({now:UInt32} - 40) AND timestamp < toDateTime64({now:UInt32} + 40, 3)
)
GROUP BY model
