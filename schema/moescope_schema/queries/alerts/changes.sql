-- Revisions that followed another, and placements that replaced another, in a range. The latest come first.
SELECT *
FROM
(
    SELECT 'deploy' AS kind, revision AS name, toUInt32(first_s) AS time_s
    FROM
    (
        SELECT CAST(revision, 'String') AS revision, min(first_seen) AS first_s, min(first_s) OVER () AS earliest_s
        FROM expert_rollups
        WHERE span_s = 60 AND model = {model:String}
            AND start >= toDateTime({since:UInt32} - 3600) AND start < toDateTime({until:UInt32})
        GROUP BY revision
    )
    WHERE first_s > earliest_s
    UNION ALL
    SELECT 'placement', CAST(replica, 'String'), toUInt32(max(last_s))
    FROM
    (
        SELECT replica, min(since) AS first_s, max(since) AS last_s
        FROM layer_placements
        WHERE model = {model:String} AND since < toDateTime64({until:UInt32}, 3)
        GROUP BY replica, layer_idx
    )
    WHERE last_s > first_s
    GROUP BY replica
)
WHERE time_s >= {since:UInt32}
ORDER BY kind, time_s DESC
LIMIT 3 BY kind
