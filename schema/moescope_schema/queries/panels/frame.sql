-- The constants that the panels of one refresh share. The collector works them out once, and binds them to each.
WITH /* panels/parts/steps */, /* panels/parts/shape */
SELECT
    until_s, since_s, now_s, finest_s, from_s, to_s, first_minute_s, first_hour_s, end_minute_s, end_hour_s,
    step_span_s, stride_s, first_step_s, end_step_s,
    shape_experts, shape_layers, data_from_s, data_to_s, shape_count
