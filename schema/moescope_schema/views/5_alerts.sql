-- A row for each episode, in its latest state. One that ended while it was pending never was an alert.
CREATE OR REPLACE VIEW moe_alerts AS
SELECT
    fingerprint,
    labels['alertname'] AS rule,
    labels['model'] AS model,
    labels['phase'] AS phase,
    labels['severity'] AS severity,
    CAST(episodes.state, 'String') AS state,
    is_muted,
    starts_at,
    fired_at,
    ends_at,
    annotations['summary'] AS summary,
    annotations['description'] AS description,
    labels,
    annotations,
    details
FROM alert_episodes AS episodes FINAL
WHERE fired_at IS NOT NULL OR ends_at IS NULL;

CREATE OR REPLACE VIEW moe_drift AS
SELECT model, phase, timestamp, score, threshold, layer_ids, layer_scores
FROM drift_scores FINAL;
