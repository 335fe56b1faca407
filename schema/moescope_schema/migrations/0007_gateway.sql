-- A row for each lookup and decision of a gateway. A batch that is sent twice has the same keys both times.
CREATE TABLE IF NOT EXISTS gateway_events
(
    gateway LowCardinality(String),
    timestamp DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    batch UInt64,
    position UInt16 CODEC(Delta, ZSTD),
    outcome LowCardinality(String) COMMENT 'of a lookup: exact, similar, miss or failed; or else decision',
    scope String CODEC(ZSTD),
    model LowCardinality(String) COMMENT 'empty unless a request was routed',
    confidence Nullable(Float32),
    similarity Nullable(Float32),
    duration_ms Nullable(Float32) COMMENT 'of the lookup, or of computing the decision'
)
ENGINE = ReplacingMergeTree
PARTITION BY toDate(timestamp)
ORDER BY (gateway, timestamp, batch, position)
TTL toDateTime(timestamp) + INTERVAL 14 DAY
SETTINGS
    min_bytes_for_wide_part = 268435456, ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A gateway's models are its experts, numbered in order of appearance. Nothing expires, or the numbers would
-- shift; a gateway has about a thousand rows at most.
CREATE TABLE IF NOT EXISTS gateway_models
(
    gateway String,
    model String,
    appeared DateTime64(9, 'UTC') DEFAULT now64(9)
)
ENGINE = MergeTree
ORDER BY (gateway, model)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Sums over 10 seconds, computed again from the events. Those only accumulate, so the largest count is the latest.
CREATE TABLE IF NOT EXISTS gateway_rollups
(
    gateway LowCardinality(String),
    start DateTime('UTC') CODEC(Delta, ZSTD),
    outcome LowCardinality(String),
    model LowCardinality(String),
    events UInt64,
    confidence_sum Float64,
    confidence_tenths Array(UInt64) COMMENT 'requests with a confidence from 0 to 0.1, and so on',
    timed_events UInt64,
    duration_sum_ms Float64
)
ENGINE = ReplacingMergeTree(events)
PARTITION BY toYYYYMM(start)
ORDER BY (gateway, start, outcome, model)
TTL start + INTERVAL 397 DAY
SETTINGS
    ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
