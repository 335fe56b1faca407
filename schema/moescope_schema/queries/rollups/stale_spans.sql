-- Those of these spans of 10 seconds whose rollup does not hold exactly their windows.
SELECT model, toUInt32(start) AS start_s
FROM
(
    SELECT model, toStartOfInterval(timestamp, INTERVAL 10 SECOND) AS start, version + 1 AS raw, 0 AS rolled_up
    FROM layer_loads FINAL
    WHERE model IN {models:Array(String)} AND start IN {starts:Array(DateTime('UTC'))}
    UNION ALL
    SELECT model, start, 0, checksum
    FROM expert_rollups FINAL
    WHERE span_s = 10 AND model IN {models:Array(String)} AND start IN {starts:Array(DateTime('UTC'))}
)
GROUP BY model, start
HAVING sum(raw) != sum(rolled_up)
