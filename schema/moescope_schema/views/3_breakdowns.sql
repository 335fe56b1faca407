-- `span_s` is 10, 60 or 3600 in each of these.
CREATE OR REPLACE VIEW moe_traffic_history AS
SELECT
    model, start, revision, experts, top_k, capture_broken, replica, phase, tenant,
    sum(traffic.picks) AS picks,
    sum(traffic.dropped_picks) AS dropped_picks
FROM traffic_rollups AS traffic FINAL
WHERE span_s = {span_s:UInt16}
GROUP BY ALL;

CREATE OR REPLACE VIEW moe_rank_history AS
SELECT
    model, start, revision, experts, replica, rank, gpu_id, layer_idx,
    sum(layer_steps) AS steps,
    sum(if(empty(ranks.tokens), NULL, layer_tokens)) AS tokens,
    sum(layer_us) / nullIf(sum(timed), 0) AS latency_us
FROM rank_rollups AS ranks FINAL
ARRAY JOIN
    layer_ids AS layer_idx, ranks.steps AS layer_steps, timed_steps AS timed, time_us AS layer_us,
    arrayResize(ranks.tokens, length(layer_ids)) AS layer_tokens
WHERE span_s = {span_s:UInt16}
GROUP BY ALL;

CREATE OR REPLACE VIEW moe_balance_history AS
SELECT model, start, revision, experts, replica, layer_idx, gpu_tokens, balance, is_measured
FROM gpu_rollups FINAL
WHERE span_s = {span_s:UInt16} AND isFinite(balance);

CREATE OR REPLACE VIEW moe_collectors AS
SELECT
    collector, timestamp, stored_records, rejected_records, refused_requests, failed_writes, failed_rollups,
    reports.lag_s / nullIf(lagged_windows, 0) AS lag_s, stale_spans, stale_breakdowns
FROM collector_reports AS reports FINAL;
