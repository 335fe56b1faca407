-- One model over a range, with arrays over each layer's experts. The range is rounded out to 10 seconds, and
-- covered by the longest spans that fit.
CREATE OR REPLACE VIEW moe_layer_load AS
WITH
    intDiv({since:UInt32}, 10) * 10 AS first_s,
    intDiv({until:UInt32}, 10) * 10 + 10 AS end_s,
    toDateTime(intDiv(first_s + 59, 60) * 60, 'UTC') AS first_minute,
    toDateTime(intDiv(end_s, 60) * 60, 'UTC') AS end_minute,
    toDateTime(intDiv(first_s + 3599, 3600) * 3600, 'UTC') AS first_hour,
    toDateTime(intDiv(end_s, 3600) * 3600, 'UTC') AS end_hour
SELECT
    revision,
    experts,
    layer_idx,
    /* shared/expert_figures */
FROM expert_rollups FINAL
WHERE model = {model:String} AND NOT capture_broken AND (
    (span_s = 3600 AND start >= first_hour AND start < end_hour)
    OR (span_s = 60 AND start >= first_minute AND start < end_minute AND (start < first_hour OR start >= end_hour))
    OR (
        span_s = 10 AND start >= toDateTime(first_s, 'UTC') AND start < toDateTime(end_s, 'UTC')
        AND (start < first_minute OR start >= end_minute)
    )
)
GROUP BY revision, experts, layer_idx
HAVING arraySum(tokens) > 0;

-- The same with a row for each expert, idle ones included.
CREATE OR REPLACE VIEW moe_expert_load AS
SELECT
    revision, experts, layer_idx, expert_idx, tokens, share, ratio, dropped,
    if(isNaN(gate), NULL, gate) AS gate_score,
    if(isNaN(time_us), NULL, time_us) AS latency_us,
    latency_is_measured
FROM (/* moe_layer_load */) AS layer
ARRAY JOIN
    range(experts) AS expert_idx, tokens, share, ratio, dropped, layer.gate_score AS gate, layer.latency_us AS time_us;

-- A row for each expert that had picks or drops in each span of 10, 60 or 3600 seconds.
CREATE OR REPLACE VIEW moe_expert_history AS
SELECT
    model, start, revision, experts, phase, capture_broken, layer_idx, expert_idx, token_count, dropped_count,
    gate_sum / nullIf(token_count - ungated_count, 0) AS gate_score,
    if(calls > 0, calls_us / calls, steps_us / nullIf(timed_steps, 0)) AS latency_us
FROM expert_rollups FINAL
ARRAY JOIN
    range(experts) AS expert_idx, token_counts AS token_count, gate_sums AS gate_sum, estimated_us AS steps_us,
    arrayResize(measured_us, experts) AS calls_us, arrayResize(measured_calls, experts) AS calls,
    arrayResize(dropped_counts, experts) AS dropped_count, arrayResize(ungated_counts, experts) AS ungated_count
WHERE span_s = {span_s:UInt16} AND (token_count > 0 OR dropped_count > 0);
