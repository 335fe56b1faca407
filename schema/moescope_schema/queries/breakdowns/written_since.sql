-- The spans that rows arriving since then may have changed. Reports have no time of arrival, but only those
-- of idle ranks and mirrors come without loads. A placement changes all that follows it.
SELECT DISTINCT model, toUInt32(toStartOfInterval(timestamp, INTERVAL 10 SECOND)) AS start_s
FROM
(
    SELECT model, timestamp FROM layer_loads WHERE arrived >= toDateTime({since:UInt32})
    UNION ALL
    SELECT model, timestamp FROM window_reports WHERE timestamp >= toDateTime({since:UInt32})
    UNION ALL
    SELECT model, start
    FROM breakdown_marks
    GLOBAL JOIN (SELECT model, min(since) AS earliest FROM layer_placements WHERE arrived >= toDateTime({since:UInt32}) GROUP BY model) AS placed
        USING (model)
    WHERE span_s = 10 AND start + 10 > earliest
)
WHERE timestamp >= toDateTime({oldest:UInt32} + 10)
