-- The range and its steps, for rollups whose shortest span is `shortest_s`.
toInt64(least({until:UInt32}, 4000000000)) AS until_s,
least(toInt64({since:UInt32}), until_s) AS since_s,
toInt64(now()) AS now_s,
-- Only the hours outlast the raw data by more than a day.
assumeNotNull((
    SELECT greatest(
        now_s - 86400 * ifNull(argMaxIfOrNull(value, changed, name = 'raw_days'), 14),
        toInt64(maxIf(value, name = 'raw_whole_since'))
    ) - 43200
    FROM store_state
)) AS expired_s,
if(since_s < expired_s, 3600, shortest_s) AS finest_s,
intDiv(since_s, finest_s) * finest_s AS from_s,
intDiv(until_s, finest_s) * finest_s + finest_s AS to_s,
-- The whole minutes and hours in it. A long span that has just ended may still be behind.
intDiv(from_s + 59, 60) * 60 AS first_minute_s,
intDiv(from_s + 3599, 3600) * 3600 AS first_hour_s,
intDiv(if(finest_s >= 60, to_s, least(to_s, now_s - 90)), 60) * 60 AS end_minute_s,
intDiv(if(finest_s = 3600, to_s, least(to_s, now_s - 600)), 3600) * 3600 AS end_hour_s,
-- About 180 steps at most, each a whole number of spans. Past 25 hours, minutes would be too many to read.
-- ClickHouse works an alias out again wherever it is named, so these name each other as little as they can.
least(greatest({step_s:UInt32}, intDiv({until:UInt32} - {since:UInt32}, 180), 1), 31536000) AS wanted_s,
multiIf(finest_s = 3600 OR {step_s:UInt32} >= 3600 OR {until:UInt32} - {since:UInt32} > 90000, 3600, wanted_s > 10, 60, shortest_s) AS step_span_s,
(intDiv(wanted_s - 1, step_span_s) + 1) * step_span_s AS stride_s,
since_s - since_s % stride_s AS first_step_s,
(intDiv(until_s, stride_s) + 1) * stride_s AS end_step_s,
/* panels/parts/rounding */
