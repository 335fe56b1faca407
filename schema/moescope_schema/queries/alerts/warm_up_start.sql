-- Where the last spans with traffic before `until` begin, however long ago that is. 0 if there are none.
SELECT min(start_s) AS since
FROM
(
    SELECT DISTINCT toUInt32(start) AS start_s
    FROM expert_rollups
    WHERE span_s = 10 AND model = {model:String} AND start < toDateTime({until:UInt32})
    ORDER BY start DESC
    LIMIT {spans:UInt32}
)
