CREATE TABLE IF NOT EXISTS schema_migrations (version UInt32, applied_at DateTime('UTC'))
ENGINE = ReplacingMergeTree
ORDER BY version
