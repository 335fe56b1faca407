span_s = greatest(finest_s, 60) AND start <= down(until_s, 1)
AND start >= down(greatest(since_s, least(until_s, now_s) - 120), greatest(finest_s, 60))
