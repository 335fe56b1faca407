-- The outbox, and the record of what each receiver has been told. It holds no address and no key.
CREATE TABLE IF NOT EXISTS alert_deliveries
(
    receiver LowCardinality(String),
    group_key String,
    id String COMMENT 'the same on each attempt',
    version UInt32 COMMENT 'counts the changes of this row',
    created DateTime64(3, 'UTC'),
    updated DateTime64(3, 'UTC'),
    due DateTime64(3, 'UTC') COMMENT 'of the next attempt',
    kind LowCardinality(String),
    state LowCardinality(String),
    attempts UInt32,
    unanswered UInt32 COMMENT 'attempts that may have arrived, though no answer came',
    last_error String,
    group_labels Map(String, String),
    fingerprints Array(String) COMMENT 'of the alerts in the message',
    alerts String COMMENT 'as JSON, with those that the receiver knows of but are muted now' CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toMonday(created)
ORDER BY (receiver, group_key, id)
TTL toDateTime(created) + INTERVAL 30 DAY
SETTINGS ttl_only_drop_parts = 1, fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
