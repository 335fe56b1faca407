-- The longest spans that hold each moment of the range once.
(
    span_s = 3600 AND start >= first_hour_s AND start < end_hour_s
    OR span_s = 60 AND start >= first_minute_s AND start < end_minute_s AND (start < first_hour_s OR start >= end_hour_s)
    OR span_s = 10 AND start >= from_s AND start < to_s AND (start < first_minute_s OR start >= end_minute_s)
)
