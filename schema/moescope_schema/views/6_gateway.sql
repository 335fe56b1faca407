-- A request was routed if it hit, or if a decision was made for it. Those are the rows with a model.
CREATE OR REPLACE VIEW moe_gateway_events AS
SELECT
    gateway, timestamp, scope, outcome,
    CAST(outcome IN ('exact', 'similar'), 'Bool') AS is_hit,
    model, confidence, similarity, duration_ms
FROM gateway_events FINAL;

CREATE OR REPLACE VIEW moe_gateway_experts AS
SELECT gateway, row_number() OVER (PARTITION BY gateway ORDER BY min(appeared), model) - 1 AS expert_idx, model
FROM gateway_models
GROUP BY gateway, model;

CREATE OR REPLACE VIEW moe_gateway_history AS
SELECT
    gateway, start, outcome,
    CAST(outcome IN ('exact', 'similar'), 'Bool') AS is_hit,
    model, events, confidence_sum, confidence_tenths, timed_events, duration_sum_ms
FROM gateway_rollups FINAL;
