-- Those of these spans whose mark is not the sum of the marks inside them.
SELECT model, {span_s:UInt16} AS span_s, start_s AS start, inside AS checksum
FROM
(
    SELECT
        model, toUInt32(toStartOfInterval(start, toIntervalSecond({span_s:UInt16}))) AS start_s,
        sumIf(checksum, span_s = {from_span_s:UInt16}) AS inside,
        sumIf(checksum, span_s = {span_s:UInt16}) AS marked
    FROM breakdown_marks FINAL
    WHERE span_s IN ({from_span_s:UInt16}, {span_s:UInt16}) AND /* breakdowns/these_spans */
    GROUP BY model, start_s
)
WHERE inside != marked
