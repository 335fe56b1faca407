((s, span) -> toDateTime(intDiv(s, span) * span)) AS down,
(at -> toInt64(at) - toInt64(at) % stride_s) AS step_of
