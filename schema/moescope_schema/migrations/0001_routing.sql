-- One row of per-expert arrays for each (window, bucket, layer). A window that is sent twice has the
-- same key both times, so FINAL shows it once.
CREATE TABLE IF NOT EXISTS layer_windows
(
    model LowCardinality(String),
    timestamp DateTime64(3, 'UTC') COMMENT 'end of the window' CODEC(Delta, ZSTD),
    stream UInt64,
    sequence UInt64,
    bucket UInt16,
    layer_idx UInt16,
    window_start DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    gpu_id UInt32,
    experts UInt16,
    top_k UInt16,
    phase LowCardinality(String),
    tenant LowCardinality(String),
    request_id String,
    steps UInt64 COMMENT 'times the layer ran in the window; the same for all buckets',
    layer_picks UInt64 COMMENT 'picks of the layer in the window, over all buckets',
    layer_latency_us Nullable(Float32) COMMENT 'measured mean time of the layer per step',
    token_counts Array(UInt64) COMMENT 'picks of each expert' CODEC(T64, LZ4),
    has_gates Bool,
    gate_sums Array(Float32) COMMENT 'gate weights of those picks, if has_gates' CODEC(LZ4)
)
ENGINE = ReplacingMergeTree
PARTITION BY toDate(timestamp)
ORDER BY (model, timestamp, stream, sequence, bucket, layer_idx)
TTL toDateTime(timestamp) + INTERVAL 14 DAY
SETTINGS
    ttl_only_drop_parts = 1,
    -- A sender forgets what we acknowledge, so it has to be on the disk by then.
    fsync_after_insert = 1,
    fsync_part_directory = 1,
    min_rows_to_fsync_after_merge = 1;

-- latency_us is an estimate: the layer's measured time, shared out by picks.
CREATE OR REPLACE VIEW moe_expert_trace AS
SELECT
    request_id,
    timestamp,
    CAST(model, 'String') AS model,
    layer_idx,
    expert_idx,
    token_count,
    if(has_gates, toFloat32(gate_sum / token_count), NULL) AS gate_score,
    layer_latency_us * token_count / layer_picks AS latency_us,
    gpu_id,
    phase,
    tenant
FROM layer_windows FINAL
ARRAY JOIN range(experts) AS expert_idx, token_counts AS token_count, gate_sums AS gate_sum
WHERE token_count > 0;
