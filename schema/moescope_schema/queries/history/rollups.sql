-- A row for each span and layer. Whole hours and minutes are read from their own rollups, if a span holds them.
WITH
    {span_s:UInt32} AS length_s,
    toDateTime(intDiv({since:UInt32} + 59, 60) * 60, 'UTC') AS first_minute,
    toDateTime(if(length_s % 60 = 0, intDiv({until:UInt32}, 60) * 60, 0), 'UTC') AS end_minute,
    toDateTime(intDiv({since:UInt32} + 3599, 3600) * 3600, 'UTC') AS first_hour,
    toDateTime(if(length_s % 3600 = 0, intDiv({until:UInt32}, 3600) * 3600, 0), 'UTC') AS end_hour
SELECT
    intDiv(toUInt32(start), length_s) * length_s AS start_s,
    layer_idx,
    /* history/sums_of_rollups */
FROM expert_rollups FINAL
WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
    AND ({any_phase:Bool} OR phase = {phase:String}) AND NOT capture_broken
    AND start >= toDateTime({since:UInt32}, 'UTC') AND start < toDateTime({until:UInt32}, 'UTC')
    AND (
        (span_s = 3600 AND start >= first_hour AND start < end_hour)
        OR (span_s = 60 AND start >= first_minute AND start < end_minute AND (start < first_hour OR start >= end_hour))
        OR (span_s = 10 AND (start < first_minute OR start >= end_minute))
    )
GROUP BY start_s, layer_idx
HAVING arraySum(counts) + arraySum(drops) > 0
