span_s = step_span_s AND start >= first_step_s AND start < end_step_s
