range(toUInt32(first_step_s), toUInt32(end_step_s), toUInt32(stride_s))
