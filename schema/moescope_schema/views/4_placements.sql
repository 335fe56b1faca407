CREATE OR REPLACE VIEW moe_placements AS
SELECT model, revision, experts, replica, since, layer_idx, gpus, physical_to_logical
FROM layer_placements FINAL;

-- Each window under the placement that was in force at its end. A filter on the model does not pass an ASOF
-- join, so that one only finds the time, and a plain join reads the slots.
CREATE OR REPLACE VIEW moe_slot_load AS
SELECT
    model, timestamp, revision, replica, rank, layer_idx, slot, token_count,
    if(is_placed, physical_to_logical[slot + 1], NULL) AS expert_idx,
    if(is_placed, intDiv(slot * gpus, length(slot_counts)), NULL) AS slot_gpu
FROM
(
    SELECT *, length(physical_to_logical) = length(slot_counts) AS is_placed
    FROM
    (
        SELECT model, timestamp, revision, experts, replica, rank, layer_idx, slot_counts, since
        FROM
        (
            SELECT
                model, timestamp, revision, experts, replica, rank,
                layer.layer_idx AS layer_idx, layer.slot_counts AS slot_counts
            FROM window_reports FINAL
            ARRAY JOIN layers AS layer
            WHERE notEmpty(slot_counts)
        ) AS loads
        ASOF LEFT JOIN (SELECT model, revision, experts, replica, layer_idx, since FROM layer_placements) AS changes
            ON loads.model = changes.model
            AND loads.revision = changes.revision
            AND loads.experts = changes.experts
            AND loads.replica = changes.replica
            AND loads.layer_idx = changes.layer_idx
            AND loads.timestamp >= changes.since
    ) AS timed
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
