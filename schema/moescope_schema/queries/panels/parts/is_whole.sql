-- A step's sums are whole once later data is in, or enough time has passed.
((at_s, seen_s) -> at_s + stride_s <= greatest(seen_s, now_s - if(step_span_s = 3600, 600, 120))) AS is_whole
