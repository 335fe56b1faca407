span_s = greatest(finest_s, 60) AND start <= toDateTime(until_s)
AND start >= down(greatest(since_s, least(until_s, now_s) - 120), greatest(finest_s, 60))
