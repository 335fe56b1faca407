-- Those of these spans that do not hold exactly the shorter ones inside them.
SELECT model, toUInt32(longer_start) AS start_s
FROM
(
    SELECT model, toStartOfInterval(start, toIntervalSecond({span_s:UInt16})) AS longer_start, span_s, checksum
    FROM expert_rollups FINAL
    WHERE span_s IN ({from_span_s:UInt16}, {span_s:UInt16})
        AND model IN {models:Array(String)}
        AND longer_start IN {starts:Array(DateTime('UTC'))}
)
GROUP BY model, longer_start
HAVING sumIf(checksum, span_s = {span_s:UInt16}) != sumIf(checksum, span_s = {from_span_s:UInt16})
