-- Unless latency_is_measured, latency_us is an estimate: the layer's measured time, shared out by picks.
-- The three branches give the same result for the rows that they take; the first two only skip work.
CREATE OR REPLACE VIEW moe_expert_trace AS
SELECT
    request_id,
    timestamp,
    CAST(model, 'String') AS model,
    layer_idx,
    expert_idx,
    token_count,
    if(has_gates AND token_count > 0, reinterpretAsFloat32(gate), NULL) AS gate_score,
    latency_us,
    gpu_id,
    phase,
    tenant,
    dropped_count,
    latency_is_measured,
    capture_broken,
    revision,
    experts,
    replica,
    rank,
    role
FROM
(
    SELECT
        *, expert_idx, token_count, gate, toUInt64(0) AS dropped_count, false AS latency_is_measured,
        toNullable(us_per_pick * token_count) AS latency_us
    FROM (SELECT *, assumeNotNull(layer_latency_us) / layer_picks AS us_per_pick FROM layer_loads FINAL WHERE form = 'full')
    ARRAY JOIN range(experts) AS expert_idx, token_counts AS token_count, gate_bits AS gate
    UNION ALL
    SELECT *, expert_idx, token_count, gate, toUInt64(0), false, us_per_pick * token_count
    FROM (SELECT *, layer_latency_us / layer_picks AS us_per_pick FROM layer_loads FINAL WHERE form = 'simple')
    ARRAY JOIN range(experts) AS expert_idx, token_counts AS token_count, gate_bits AS gate
    WHERE token_count > 0
    UNION ALL
    SELECT
        *, expert_idx, token_count, gate, dropped, toBool(measured_us > 0),
        if(measured_us > 0, toFloat64(measured_us), us_per_pick * nullIf(token_count, 0))
    FROM (SELECT *, layer_latency_us / layer_picks AS us_per_pick FROM layer_loads FINAL WHERE form = 'detailed')
    ARRAY JOIN
        range(experts) AS expert_idx, token_counts AS token_count, gate_bits AS gate,
        arrayResize(dropped_counts, experts) AS dropped, arrayResize(expert_latency_us, experts) AS measured_us
    WHERE token_count > 0 OR dropped > 0
);

-- The experts that one sampled request went to. Under FINAL, the arrays of other requests would be read too.
CREATE OR REPLACE VIEW moe_request_path AS
SELECT
    CAST(model, 'String') AS model, revision, request_id, tenant, phase, layer_idx, expert_idx,
    sum(token_count) AS tokens,
    -- Whole weights would truncate the scores.
    avgWeighted(if(is_gated AND token_count > 0, reinterpretAsFloat32(bits), NULL), toFloat64(token_count)) AS gate,
    min(timestamp) AS first_seen
FROM
(
    SELECT
        model, revision, request_id, tenant, phase, layer_idx, experts, timestamp,
        argMax(token_counts, version) AS taken, argMax(dropped_counts, version) AS drops,
        argMax(has_gates, version) AS is_gated, argMax(gate_bits, version) AS gates
    FROM layer_loads
    WHERE request_id != ''
    GROUP BY model, revision, request_id, tenant, phase, layer_idx, experts, timestamp, stream, sequence, bucket
)
ARRAY JOIN range(experts) AS expert_idx, taken AS token_count, gates AS bits, arrayResize(drops, experts) AS dropped
WHERE token_count > 0 OR dropped > 0
GROUP BY model, revision, request_id, tenant, phase, layer_idx, expert_idx;

CREATE OR REPLACE VIEW moe_tenants AS
SELECT
    model, revision, toStartOfMinute(timestamp) AS minute, tenant, phase,
    sum(loads.picks) AS picks,
    sum(arraySum(dropped_counts)) AS dropped_picks,
    uniqExactIf(request_id, request_id != '') AS sampled_requests
FROM layer_loads AS loads FINAL
GROUP BY model, revision, minute, tenant, phase;
