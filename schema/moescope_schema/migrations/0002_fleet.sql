-- One row of per-expert arrays for each (window, bucket, layer). A window that is sent twice has the
-- same key both times, so FINAL shows it once.
CREATE TABLE IF NOT EXISTS layer_loads
(
    model LowCardinality(String),
    -- Rows that need less work to show lie apart, so that moe_expert_trace can do less for them.
    form Enum8('full' = 1, 'simple' = 2, 'detailed' = 3) DEFAULT multiIf(
        version > 0 OR notEmpty(dropped_counts) OR notEmpty(expert_latency_us), 'detailed',
        layer_latency_us IS NULL OR has(token_counts, 0), 'simple',
        'full'
    ),
    timestamp DateTime64(3, 'UTC') COMMENT 'end of the window' CODEC(Delta, ZSTD),
    stream UInt64,
    sequence UInt64,
    bucket UInt16,
    layer_idx UInt16,
    version UInt64 COMMENT '0, but for rows that are rebuilt as metrics and spans arrive',
    arrived DateTime('UTC') DEFAULT now(),
    window_start DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    revision LowCardinality(String),
    replica LowCardinality(String),
    rank UInt32,
    gpu_id UInt32,
    role LowCardinality(String) DEFAULT 'target',
    experts UInt16,
    top_k UInt16,
    phase LowCardinality(String),
    tenant LowCardinality(String),
    request_id String,
    capture_broken Bool,
    steps UInt64 COMMENT 'times the layer ran in the window; the same for all buckets',
    picks UInt64,
    layer_picks UInt64 COMMENT 'picks of the layer in the window, over all buckets',
    layer_latency_us Nullable(Float32) COMMENT 'measured mean time of the layer per step',
    token_counts Array(UInt64) COMMENT 'picks of each expert' CODEC(T64('bit'), LZ4),
    has_gates Bool,
    gate_bits Array(UInt32) COMMENT 'mean gate weights, as the bits of Float32' CODEC(T64('bit'), LZ4),
    dropped_counts Array(UInt64) COMMENT 'empty if there are none' CODEC(T64, LZ4),
    expert_latency_us Array(Float32) COMMENT 'measured mean time of a call; or empty',
    expert_calls Array(Float32) COMMENT 'those calls, shared between buckets by picks',
    INDEX by_arrival arrived TYPE minmax GRANULARITY 8,
    INDEX by_request request_id TYPE bloom_filter GRANULARITY 1
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toDate(timestamp)
ORDER BY (model, form, timestamp, stream, sequence, bucket, layer_idx)
TTL toDateTime(timestamp) + INTERVAL 14 DAY
SETTINGS
    index_granularity = 1024,
    merge_selector_base = 20,  -- wider merges, so that each row is rewritten fewer times
    min_bytes_for_wide_part = 268435456,  -- so that an insert syncs a few files, not two for each column
    ttl_only_drop_parts = 1,
    materialize_ttl_recalculate_only = 1,
    -- A sender forgets what we acknowledge, so it has to be on the disk by then.
    fsync_after_insert = 1,
    fsync_part_directory = 1,
    min_rows_to_fsync_after_merge = 1;

INSERT INTO layer_loads
(
    model, timestamp, stream, sequence, bucket, layer_idx, window_start, gpu_id, experts, top_k, phase, tenant,
    request_id, steps, picks, layer_picks, layer_latency_us, token_counts, has_gates, gate_bits
)
SELECT
    model, timestamp, stream, sequence, bucket, layer_idx, window_start, gpu_id, experts, top_k, phase, tenant,
    request_id, steps, arraySum(token_counts), layer_picks, layer_latency_us, token_counts, has_gates,
    arrayMap(
        (weight, count) -> reinterpretAsUInt32(toFloat32(if(has_gates AND count > 0, weight / count, 0))),
        gate_sums,
        token_counts
    )
FROM layer_windows;

-- One row for each window, with arrays over its layers. Idle senders and mirrors appear only here.
CREATE TABLE IF NOT EXISTS window_reports
(
    model LowCardinality(String),
    timestamp DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    stream UInt64,
    sequence UInt64,
    version UInt64,
    window_start DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    revision LowCardinality(String),
    replica LowCardinality(String),
    rank UInt32,
    ranks UInt32,
    gpu_id UInt32,
    role LowCardinality(String),
    mirror Bool,
    state LowCardinality(String),
    problem String,
    lost_picks UInt64,
    experts UInt16,
    shared_experts UInt16,
    top_k UInt16,
    has_audit Bool,
    broken_layers UInt16 DEFAULT arraySum(layers.capture_broken),
    has_repeats Bool DEFAULT arraySum(layers.repeated_ids) > 0,
    layers Nested
    (
        layer_idx UInt16,
        steps UInt64,
        latency_us Nullable(Float32),
        picks UInt64,
        dropped_picks UInt64,
        tokens UInt64,
        padding_tokens UInt64,
        skipped_picks UInt64,
        invalid_ids UInt64,
        non_finite_gates UInt64,
        repeated_ids UInt64,
        capture_broken Bool,
        aux_loss Nullable(Float32),
        router_probabilities Array(Float32),
        router_biases Array(Float32),
        slot_counts Array(UInt64)
    )
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toDate(timestamp)
ORDER BY (model, timestamp, stream, sequence)
TTL toDateTime(timestamp) + INTERVAL 14 DAY
SETTINGS
    min_bytes_for_wide_part = 268435456, ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A placement is sent once, and stays in force for as long as its engine runs.
CREATE TABLE IF NOT EXISTS layer_placements
(
    model LowCardinality(String),
    revision LowCardinality(String),
    experts UInt16,
    replica LowCardinality(String),
    layer_idx UInt16,
    arrived DateTime('UTC') DEFAULT now(),
    since DateTime64(3, 'UTC'),
    since_ns UInt64 COMMENT 'of two placements in one millisecond, the later one stays',
    gpus UInt16,
    physical_to_logical Array(Int32) CODEC(T64, ZSTD)
)
ENGINE = ReplacingMergeTree(since_ns)
ORDER BY (model, revision, experts, replica, layer_idx, since)
TTL arrived + INTERVAL 397 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Plain metrics and spans, as they came. Their rows of layer_loads are built from these.
CREATE TABLE IF NOT EXISTS expert_points
(
    stream UInt64 COMMENT 'a hash of the labels that its windows carry',
    timestamp DateTime64(9, 'UTC') CODEC(Delta, ZSTD),
    series UInt64 COMMENT 'a hash of all that tells one counter, or span, from another',
    layer_idx UInt16,
    expert_idx UInt16,
    quantity UInt8,
    counts_since_ns UInt64 COMMENT 'when a cumulative counter started; 0 for a delta',
    value Float64,
    INDEX by_series series TYPE bloom_filter GRANULARITY 4
)
ENGINE = ReplacingMergeTree
PARTITION BY toDate(timestamp)
ORDER BY (stream, timestamp, series)
TTL toDateTime(timestamp) + INTERVAL 14 DAY
SETTINGS
    ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Sums over all of a model's senders, for spans of 10 seconds, a minute and an hour. A row is never added to:
-- it is computed again from the rows below it, and the latest version stays.
CREATE TABLE IF NOT EXISTS expert_rollups
(
    span_s UInt16,
    model LowCardinality(String),
    start DateTime('UTC') CODEC(Delta, ZSTD),
    revision LowCardinality(String),
    experts UInt16,
    phase LowCardinality(String),
    capture_broken Bool,
    layer_idx UInt16,
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    checksum UInt64 COMMENT 'of the rows of layer_loads that it holds',
    first_seen DateTime64(3, 'UTC'),
    last_seen DateTime64(3, 'UTC'),
    token_counts Array(UInt64) CODEC(T64, LZ4),
    dropped_counts Array(UInt64) COMMENT 'empty if there are none' CODEC(T64, LZ4),
    ungated_counts Array(UInt64) COMMENT 'picks that came without gate weights; or empty' CODEC(T64, LZ4),
    gate_sums Array(Float32),
    estimated_us Array(Float32) COMMENT 'over timed_steps',
    timed_steps Float64,
    measured_us Array(Float32) COMMENT 'over measured_calls; or empty',
    measured_calls Array(Float32)
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY (span_s, if(span_s = 3600, toStartOfMonth(start), toDate(start)))
ORDER BY (span_s, model, start, revision, experts, phase, capture_broken, layer_idx)
TTL start + toIntervalDay(if(span_s = 10, 14 + 1, 397))
SETTINGS
    index_granularity = 128, ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- What collectors have to agree on: the retention, and how far the rollups have been checked.
CREATE TABLE IF NOT EXISTS store_state
(
    name String,
    value UInt32,
    changed DateTime64(9, 'UTC') DEFAULT now64(9)
)
ENGINE = ReplacingMergeTree(changed)
ORDER BY name
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
