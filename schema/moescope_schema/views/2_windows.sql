CREATE OR REPLACE VIEW moe_windows AS
SELECT
    model, timestamp, window_start, revision, replica, rank, ranks, gpu_id, role, mirror,
    state, problem, lost_picks, experts, shared_experts, top_k
FROM window_reports FINAL;

CREATE OR REPLACE VIEW moe_layer_audit AS
SELECT
    model, timestamp, revision, replica, rank, ranks, gpu_id, role, mirror, top_k,
    layer.layer_idx AS layer_idx,
    layer.steps AS steps,
    if(has_audit, layer.tokens, NULL) AS tokens,
    if(has_audit, layer.padding_tokens, NULL) AS padding_tokens,
    layer.picks AS picks,
    layer.dropped_picks AS dropped_picks,
    if(has_audit, layer.skipped_picks, NULL) AS skipped_picks,
    if(mirror, 0, tokens * shared_experts) AS shared_picks,
    if(has_audit, layer.invalid_ids, NULL) AS invalid_ids,
    if(has_audit, layer.non_finite_gates, NULL) AS non_finite_gates,
    if(has_audit, layer.repeated_ids, NULL) AS repeated_ids,
    layer.capture_broken AS capture_broken,
    layer.latency_us AS latency_us
FROM window_reports FINAL
ARRAY JOIN layers AS layer;

CREATE OR REPLACE VIEW moe_layer_latency AS
SELECT
    model, revision, toStartOfMinute(timestamp) AS minute, replica, rank, gpu_id, layer_idx,
    sum(audit.steps) AS steps,
    sum(audit.tokens) AS tokens,
    avgWeighted(audit.latency_us, toFloat64(audit.steps)) AS latency_us
FROM moe_layer_audit AS audit
GROUP BY model, revision, minute, replica, rank, gpu_id, layer_idx;

CREATE OR REPLACE VIEW moe_router_stats AS
SELECT
    model, timestamp, revision, replica, rank, gpu_id,
    layer.layer_idx AS layer_idx,
    if(has_audit, layer.tokens, NULL) AS tokens,
    layer.aux_loss AS aux_loss,
    if(isNaN(arraySum(layer.router_probabilities)), [], layer.router_probabilities) AS probabilities,
    if(isNaN(arraySum(layer.router_biases)), [], layer.router_biases) AS biases
FROM window_reports FINAL
ARRAY JOIN layers AS layer
WHERE notEmpty(probabilities) OR notEmpty(biases);

-- What to know before trusting a replica's counts. A resent window changes none of it, so FINAL is not needed.
CREATE OR REPLACE VIEW moe_replica_health AS
WITH by_rank AS
(
    SELECT
        model, replica, rank,
        max(timestamp) AS seen,
        argMax(ranks, timestamp) AS expected,
        argMax(state, timestamp) = 'closed' AS has_closed,
        greatest(60, 3 * argMax(dateDiff('second', window_start, timestamp), timestamp)) AS patience,
        max(broken_layers) AS broken,
        max(has_repeats) AS repeats,
        argMaxIf(problem, timestamp, problem != '') AS last_problem,
        max(lost_picks) AS lost,
        has_closed OR seen >= max(seen) OVER (PARTITION BY model, replica) - patience AS is_reporting
    FROM window_reports
    WHERE timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32} + 1, 3)
    GROUP BY model, replica, rank
)
SELECT
    model,
    replica,
    argMax(expected, seen) AS ranks_expected,
    countIf(is_reporting) AS ranks_reporting,
    toBool(ranks_reporting >= ranks_expected) AS is_complete,
    arraySort(groupArrayIf(rank, is_reporting)) AS reporting,
    max(broken) AS broken_layers,
    max(repeats) AS has_repeats,
    argMaxIf(last_problem, seen, last_problem != '') AS problem,
    max(lost) AS lost_picks,
    max(seen) AS last_seen,
    toBool(min(has_closed)) AS is_closed,
    max(patience) AS patience_s
FROM by_rank
GROUP BY model, replica;
