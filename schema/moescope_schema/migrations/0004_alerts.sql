-- A row for each episode of an alert. It is written again at each change, and the latest version stays.
CREATE TABLE IF NOT EXISTS alert_episodes
(
    fingerprint String,
    starts_at DateTime('UTC'),
    version UInt64,
    state LowCardinality(String),
    is_muted Bool,
    fired_at Nullable(DateTime('UTC')),
    ends_at Nullable(DateTime('UTC')),
    labels Map(String, String),
    annotations Map(String, String),
    details String COMMENT 'JSON' CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(version)
ORDER BY (fingerprint, starts_at)
TTL toDateTime(intDiv(version, 1000000000), 'UTC') + INTERVAL 397 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- What RoutingDrift made of each span that it judged.
CREATE TABLE IF NOT EXISTS drift_scores
(
    model LowCardinality(String),
    phase LowCardinality(String),
    timestamp DateTime('UTC') COMMENT 'start of the span' CODEC(Delta, ZSTD),
    score Float32,
    threshold Float32,
    layer_ids Array(UInt16) CODEC(ZSTD),
    layer_scores Array(Float32)
)
ENGINE = ReplacingMergeTree
PARTITION BY toMonday(timestamp)
ORDER BY (model, phase, timestamp)
TTL timestamp + INTERVAL 90 DAY
SETTINGS ttl_only_drop_parts = 1;

-- What the rules remember of each model, so that a restart needs no new warm-up.
CREATE TABLE IF NOT EXISTS rule_memories
(
    model String,
    saved DateTime64(3, 'UTC') DEFAULT now64(3),
    memory String
)
ENGINE = ReplacingMergeTree(saved)
ORDER BY model
TTL toDateTime(saved) + INTERVAL 90 DAY
SETTINGS index_granularity = 1, fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The collectors that offer to evaluate. Of those that keep renewing, the one that has waited longest does.
CREATE TABLE IF NOT EXISTS evaluator_offers
(
    collector String,
    renewed DateTime64(3, 'UTC') DEFAULT now64(3),
    since_ns UInt64,
    is_withdrawn Bool
)
ENGINE = ReplacingMergeTree(renewed)
ORDER BY collector
TTL toDateTime(renewed) + INTERVAL 1 DAY;
