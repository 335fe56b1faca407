CREATE OR REPLACE VIEW moe_placements AS
SELECT model, revision, experts, replica, since, layer_idx, gpus, physical_to_logical
FROM layer_placements FINAL;

-- Each window under the placement that was in force at its end. A filter on the model would not pass an ASOF
-- join, so a window is matched with the placements of its day.
CREATE OR REPLACE VIEW moe_slot_load AS
WITH
    assumeNotNull((SELECT (toDate(min(timestamp)), toDate(max(timestamp))) FROM window_reports)) AS stored_days,
    loads AS
    (
        SELECT
            model, timestamp, revision, experts, replica, rank, toUInt16(toDate(timestamp)) AS day,
            layer.layer_idx AS layer_idx, layer.slot_counts AS slot_counts
        FROM window_reports FINAL
        ARRAY JOIN layers AS layer
        WHERE notEmpty(slot_counts)
    ),
    terms AS
    (
        SELECT model, revision, experts, replica, layer_idx, since, until
        FROM (SELECT model, revision, experts, replica, layer_idx, arraySort(groupArray(since)) AS changes FROM layer_placements GROUP BY ALL)
        ARRAY JOIN changes AS since, arrayShiftLeft(changes, 1, toDateTime64(4294967295, 3, 'UTC')) AS until
    ),
    days AS
    (
        SELECT *, toUInt16(each_day) AS day
        FROM terms
        ARRAY JOIN range(toUInt32(greatest(toDate(since), stored_days.1)), toUInt32(least(toDate(until), stored_days.2)) + 1) AS each_day
    ),
    timed AS
    (
        SELECT loads.*, since
        FROM loads
        LEFT JOIN days
            ON loads.model = days.model AND loads.revision = days.revision AND loads.experts = days.experts
            AND loads.replica = days.replica AND loads.layer_idx = days.layer_idx AND loads.day = days.day
            AND timestamp >= since AND timestamp < until
    )
SELECT
    model, timestamp, revision, replica, rank, layer_idx, slot, token_count,
    if(is_placed, physical_to_logical[slot + 1], NULL) AS expert_idx,
    if(is_placed, intDiv(slot * gpus, length(slot_counts)), NULL) AS slot_gpu
FROM
(
    SELECT *, length(physical_to_logical) = length(slot_counts) AS is_placed
    FROM timed
    LEFT JOIN moe_placements AS placed USING (model, revision, experts, replica, layer_idx, since)
)
ARRAY JOIN range(length(slot_counts)) AS slot, slot_counts AS token_count
WHERE token_count > 0;

CREATE OR REPLACE VIEW moe_gpu_load AS
WITH 60 AS span_s
SELECT revision, experts, toStartOfMinute(start) AS minute, replica, layer_idx, gpu, tokens, is_measured
FROM (/* shared/gpu_loads */)
ARRAY JOIN range(length(gpu_tokens)) AS gpu, gpu_tokens AS tokens;

-- Each layer waits for its own busiest GPU, so a model's balance is the mean of its layers'.
CREATE OR REPLACE VIEW moe_balance AS
WITH 60 AS span_s
SELECT
    revision, experts, toStartOfMinute(start) AS minute, replica, layer_idx,
    /* shared/balance */ AS balance,
    indexOf(gpu_tokens, arrayMax(gpu_tokens)) - 1 AS busiest_gpu,
    is_measured
FROM (/* shared/gpu_loads */)
WHERE arrayMax(gpu_tokens) > 0;
