-- Breakdowns: rollups by replica, tenant, rank and GPU. As in expert_rollups, a row is never added to: it is
-- computed again, and the latest version stays. The collector fills them from the raw data that it finds.

-- What each span was computed from. It is written last, so a span without its mark is computed again.
CREATE TABLE IF NOT EXISTS breakdown_marks
(
    model LowCardinality(String),
    span_s UInt16,
    start DateTime('UTC') CODEC(Delta, ZSTD),
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    checksum UInt64
)
ENGINE = ReplacingMergeTree(version)
ORDER BY (model, span_s, start)
TTL start + toIntervalDay(14 + 1);

-- Picks over all layers and experts.
CREATE TABLE IF NOT EXISTS traffic_rollups
(
    model LowCardinality(String),
    span_s UInt16,
    start DateTime('UTC') CODEC(Delta, ZSTD),
    revision LowCardinality(String),
    experts UInt16,
    top_k UInt16,
    capture_broken Bool,
    replica LowCardinality(String),
    phase LowCardinality(String),
    tenant LowCardinality(String),
    request_id String COMMENT 'empty in the hours',
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    last_seen DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    picks UInt64 CODEC(T64, LZ4),
    dropped_picks UInt64 CODEC(T64, LZ4),
    INDEX by_request request_id TYPE bloom_filter GRANULARITY 1
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY (span_s, if(span_s = 3600, toStartOfMonth(start), toDate(start)))
ORDER BY (model, span_s, start, revision, experts, top_k, capture_broken, replica, phase, tenant, request_id)
TTL start + toIntervalDay(if(span_s = 3600, 397, 14 + 1))
SETTINGS
    ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Each rank's reports, with arrays over layer_ids. A rank that was idle has no layers.
CREATE TABLE IF NOT EXISTS rank_rollups
(
    model LowCardinality(String),
    span_s UInt16,
    start DateTime('UTC') CODEC(Delta, ZSTD),
    revision LowCardinality(String),
    experts UInt16,
    replica LowCardinality(String),
    rank UInt32,
    gpu_id UInt32,
    layers_hash UInt64 MATERIALIZED cityHash64(layer_ids),
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    first_seen DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    last_seen DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    ranks UInt32,
    state LowCardinality(String) COMMENT 'of the last window',
    layer_ids Array(UInt16),
    steps Array(UInt64) CODEC(T64, LZ4),
    timed_steps Array(UInt64) COMMENT 'the steps of windows that know their latency' CODEC(T64, LZ4),
    time_us Array(Float32) COMMENT 'over timed_steps',
    tokens Array(UInt64) COMMENT 'empty without an audit' CODEC(T64, LZ4),
    aux_losses Array(Float32) COMMENT 'over aux_windows; or empty',
    aux_windows Array(UInt32) CODEC(T64, LZ4),
    audits Map(LowCardinality(String), UInt64) COMMENT 'sums over the layers; empty without an audit'
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY (span_s, if(span_s = 3600, toStartOfMonth(start), toDate(start)))
ORDER BY (model, span_s, start, revision, experts, replica, rank, gpu_id, layers_hash)
TTL start + toIntervalDay(if(span_s = 3600, 397, 14 + 1))
SETTINGS
    index_granularity = 1024, ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The picks that each GPU of a placement took.
CREATE TABLE IF NOT EXISTS gpu_rollups
(
    model LowCardinality(String),
    span_s UInt16,
    start DateTime('UTC') CODEC(Delta, ZSTD),
    revision LowCardinality(String),
    experts UInt16,
    replica LowCardinality(String),
    layer_idx UInt16,
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    gpu_tokens Array(Float64),
    balance Float64 COMMENT 'of an hour: the mean of its minutes',
    is_measured Bool
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY (span_s, if(span_s = 3600, toStartOfMonth(start), toDate(start)))
ORDER BY (model, span_s, start, revision, experts, replica, layer_idx)
TTL start + toIntervalDay(if(span_s = 3600, 397, 14 + 1))
SETTINGS
    index_granularity = 1024, ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Per-expert arrays for each minute and hour, without broken captures. Each split holds the same picks under
-- other labels, so a query reads one. A row with empty arrays stands in for one that is no longer kept.
CREATE TABLE IF NOT EXISTS expert_breakdowns
(
    model LowCardinality(String),
    span_s UInt16,
    split Enum8('replica' = 1, 'tenant' = 2, 'replica and tenant' = 3, 'request' = 4),
    start DateTime('UTC') CODEC(Delta, ZSTD),
    replica LowCardinality(String),
    tenant LowCardinality(String),
    request_id String,
    revision LowCardinality(String),
    experts UInt16,
    phase LowCardinality(String),
    layer_idx UInt16,
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    token_counts Array(UInt64) CODEC(T64, LZ4),
    dropped_counts Array(UInt64) COMMENT 'empty if there are none' CODEC(T64, LZ4),
    ungated_counts Array(UInt64) COMMENT 'picks that came without gate weights; or empty' CODEC(T64, LZ4),
    gate_sum_bits Array(UInt32) COMMENT 'of Float32, rounded to 12 significant bits' CODEC(T64('bit'), LZ4)
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY (span_s, if(span_s = 3600, toStartOfMonth(start), toDate(start)))
ORDER BY (model, span_s, split, start, replica, tenant, request_id, revision, experts, phase, layer_idx)
TTL start + toIntervalDay(if(span_s = 3600, 397, 14 + 1))
SETTINGS
    index_granularity = 32, ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- What each collector counted of its own work since its last row.
CREATE TABLE IF NOT EXISTS collector_reports
(
    collector LowCardinality(String),
    timestamp DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    stored_records UInt64,
    rejected_records UInt64,
    refused_requests UInt64,
    failed_writes UInt64,
    failed_rollups UInt64,
    lag_s Float64 COMMENT 'over lagged_windows',
    lagged_windows UInt64,
    stale_spans UInt64,
    stale_breakdowns UInt64
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toMonday(timestamp)
ORDER BY (timestamp, collector)
TTL toDateTime(timestamp) + INTERVAL 30 DAY
SETTINGS ttl_only_drop_parts = 1;
