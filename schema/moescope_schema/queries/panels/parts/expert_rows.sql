SELECT
    layer_idx AS layer, expert, picks, part, times_mean, turned_away,
    if(isFinite(gate), gate, NULL) AS mean_gate,
    if(isFinite(time_us), time_us, NULL) AS time_per_step,
    multiIf(time_per_step IS NULL, '', latency_is_measured, 'measured, per call', 'estimate') AS basis
FROM layers
ARRAY JOIN
    range(experts) AS expert, tokens AS picks, share AS part, ratio AS times_mean, dropped AS turned_away,
    gate_score AS gate, arrayResize(latency_us, experts, nan) AS time_us
