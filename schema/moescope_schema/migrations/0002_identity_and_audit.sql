ALTER TABLE layer_windows
    ADD COLUMN IF NOT EXISTS revision LowCardinality(String),
    ADD COLUMN IF NOT EXISTS replica LowCardinality(String),
    ADD COLUMN IF NOT EXISTS rank UInt32,
    ADD COLUMN IF NOT EXISTS role LowCardinality(String) DEFAULT 'target',
    ADD COLUMN IF NOT EXISTS capture_broken Bool,
    ADD COLUMN IF NOT EXISTS dropped_counts Array(UInt64) COMMENT 'empty if there are none' CODEC(T64, LZ4),
    ADD COLUMN IF NOT EXISTS expert_latency_us Array(Float32)
        COMMENT 'measured, and shared between buckets by picks; empty or 0 if not measured';

-- One row for each window, with arrays over its layers. Idle senders and mirrors appear only here.
CREATE TABLE IF NOT EXISTS window_reports
(
    model LowCardinality(String),
    timestamp DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    stream UInt64,
    sequence UInt64,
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
    layers Nested
    (
        layer_idx UInt16,
        steps UInt64,
        latency_us Nullable(Float32),
        picks UInt64,
        dropped_picks UInt64,
        tokens Nullable(UInt64),
        padding_tokens Nullable(UInt64),
        skipped_picks Nullable(UInt64),
        invalid_ids Nullable(UInt64),
        non_finite_gates Nullable(UInt64),
        repeated_ids Nullable(UInt64),
        capture_broken Bool,
        aux_loss Nullable(Float32),
        router_probabilities Array(Float32),
        router_biases Array(Float32),
        slot_counts Array(UInt64)
    )
)
ENGINE = ReplacingMergeTree
PARTITION BY toDate(timestamp)
ORDER BY (model, timestamp, stream, sequence)
TTL toDateTime(timestamp) + INTERVAL 14 DAY
SETTINGS ttl_only_drop_parts = 1, fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A placement is sent once, and stays in force for as long as its engine runs.
CREATE TABLE IF NOT EXISTS layer_placements
(
    model LowCardinality(String),
    replica LowCardinality(String),
    layer_idx UInt16,
    since DateTime64(3, 'UTC'),
    since_ns UInt64 COMMENT 'of two placements in one millisecond, the later one stays',
    gpus UInt16,
    physical_to_logical Array(Int32) CODEC(T64, ZSTD)
)
ENGINE = ReplacingMergeTree(since_ns)
PARTITION BY toYYYYMM(since)
ORDER BY (model, replica, layer_idx, since)
TTL toDateTime(since) + INTERVAL 13 MONTH
SETTINGS ttl_only_drop_parts = 1, fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Unless latency_is_measured, latency_us is an estimate: the layer's measured time, shared out by picks.
CREATE OR REPLACE VIEW moe_expert_trace AS
SELECT
    request_id,
    timestamp,
    CAST(model, 'String') AS model,
    layer_idx,
    expert_idx,
    token_count,
    if(has_gates, toFloat32(gate_sum / nullIf(token_count, 0)), NULL) AS gate_score,
    if(
        measured_us > 0, toFloat64(measured_us), layer_latency_us * nullIf(token_count, 0) / layer_picks
    ) AS latency_us,
    gpu_id,
    phase,
    tenant,
    dropped_count,
    toBool(measured_us > 0) AS latency_is_measured,
    capture_broken,
    revision,
    replica,
    rank,
    role
FROM layer_windows FINAL
ARRAY JOIN
    range(experts) AS expert_idx,
    token_counts AS token_count,
    gate_sums AS gate_sum,
    arrayResize(dropped_counts, experts) AS dropped_count,
    arrayResize(expert_latency_us, experts) AS measured_us
WHERE token_count > 0 OR dropped_count > 0;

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
    layer.tokens AS tokens,
    layer.padding_tokens AS padding_tokens,
    layer.picks AS picks,
    layer.dropped_picks AS dropped_picks,
    layer.skipped_picks AS skipped_picks,
    if(mirror, 0, layer.tokens * shared_experts) AS shared_picks,
    layer.invalid_ids AS invalid_ids,
    layer.non_finite_gates AS non_finite_gates,
    layer.repeated_ids AS repeated_ids,
    layer.capture_broken AS capture_broken,
    layer.latency_us AS latency_us
FROM window_reports FINAL
ARRAY JOIN layers AS layer;

CREATE OR REPLACE VIEW moe_router_stats AS
SELECT
    model, timestamp, revision, replica, rank, gpu_id,
    layer.layer_idx AS layer_idx,
    layer.tokens AS tokens,
    layer.aux_loss AS aux_loss,
    layer.router_probabilities AS probabilities,
    layer.router_biases AS biases
FROM window_reports FINAL
ARRAY JOIN layers AS layer
WHERE notEmpty(probabilities) OR notEmpty(biases);

CREATE OR REPLACE VIEW moe_placements AS
SELECT model, replica, since, layer_idx, gpus, physical_to_logical
FROM layer_placements FINAL;

-- Each window under the placement that was in force at its end.
CREATE OR REPLACE VIEW moe_slot_load AS
SELECT
    model, timestamp, replica, rank, layer_idx, slot, token_count,
    if(is_placed, physical_to_logical[slot + 1], NULL) AS expert_idx,
    if(is_placed, intDiv(slot * gpus, length(slot_counts)), NULL) AS slot_gpu
FROM
(
    SELECT *, length(physical_to_logical) = length(slot_counts) AS is_placed
    FROM
    (
        SELECT model, timestamp, replica, rank, layer.layer_idx AS layer_idx, layer.slot_counts AS slot_counts
        FROM window_reports FINAL
        ARRAY JOIN layers AS layer
        WHERE notEmpty(slot_counts)
    ) AS loads
    ASOF LEFT JOIN moe_placements AS placed
        ON loads.model = placed.model
        AND loads.replica = placed.replica
        AND loads.layer_idx = placed.layer_idx
        AND loads.timestamp >= placed.since
)
ARRAY JOIN range(length(slot_counts)) AS slot, slot_counts AS token_count
WHERE token_count > 0;
