-- Where each imported file went, so that a second import goes to the same place or is not made at all.
CREATE TABLE IF NOT EXISTS imports
(
    digest String COMMENT 'of what one model has in the file',
    claimed DateTime64(9, 'UTC'),
    model String,
    shift_s Int64 COMMENT 'added to the times in the file',
    first_s UInt32,
    last_s UInt32,
    is_complete UInt8
)
ENGINE = ReplacingMergeTree(is_complete)
ORDER BY (digest, claimed, model)
TTL toDateTime(last_s) + INTERVAL 3650 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
