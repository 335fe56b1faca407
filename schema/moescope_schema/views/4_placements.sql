CREATE OR REPLACE VIEW moe_placements AS
SELECT model, revision, experts, replica, since, layer_idx, gpus, physical_to_logical
FROM layer_placements FINAL;

-- Each window under the placement that was in force at its end.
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
        SELECT
            model, timestamp, revision, experts, replica, rank,
            layer.layer_idx AS layer_idx, layer.slot_counts AS slot_counts
        FROM window_reports FINAL
        ARRAY JOIN layers AS layer
        WHERE notEmpty(slot_counts)
    ) AS loads
    ASOF LEFT JOIN moe_placements AS placed
        ON loads.model = placed.model
        AND loads.revision = placed.revision
        AND loads.experts = placed.experts
        AND loads.replica = placed.replica
        AND loads.layer_idx = placed.layer_idx
        AND loads.timestamp >= placed.since
)
ARRAY JOIN range(length(slot_counts)) AS slot, slot_counts AS token_count
WHERE token_count > 0;

-- The picks that each GPU's experts took. Unless they were measured by slot, an expert's copies share evenly.
CREATE OR REPLACE VIEW moe_gpu_load AS
WITH
    windows AS
    (
        SELECT revision, experts, replica, layer_idx, timestamp, token_counts, emptyArrayUInt64() AS slot_counts
        FROM layer_loads FINAL
        WHERE model = {model:String} AND NOT capture_broken
            AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32} + 1, 3)
        UNION ALL
        SELECT revision, experts, replica, layer.layer_idx, timestamp, emptyArrayUInt64(), layer.slot_counts
        FROM window_reports FINAL
        ARRAY JOIN layers AS layer
        WHERE model = {model:String} AND notEmpty(layer.slot_counts) AND NOT layer.capture_broken
            AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32} + 1, 3)
    ),
    changes AS (SELECT revision, experts, replica, layer_idx, since FROM moe_placements WHERE model = {model:String}),
    minutes AS
    (
        SELECT
            revision, experts, replica, layer_idx, changes.since AS since,
            toStartOfMinute(timestamp) AS minute,
            sumForEach(token_counts) AS by_expert,
            sumForEach(slot_counts) AS by_slot
        FROM windows
        ASOF JOIN changes
            ON windows.revision = changes.revision AND windows.experts = changes.experts
            AND windows.replica = changes.replica AND windows.layer_idx = changes.layer_idx
            AND timestamp >= changes.since
        GROUP BY revision, experts, replica, layer_idx, since, minute
    ),
    placed AS
    (
        SELECT
            revision, experts, replica, layer_idx, minute, gpus, by_expert, by_slot,
            physical_to_logical AS held,
            length(held) AS slots,
            length(by_slot) = slots AND arraySum(by_slot) = arraySum(by_expert) AS has_slots
        FROM minutes
        JOIN (SELECT * FROM moe_placements WHERE model = {model:String}) AS placements
            USING (revision, experts, replica, layer_idx, since)
    )
SELECT
    revision, experts, minute, replica, layer_idx,
    intDiv(slot * gpus, slots) AS gpu,
    sum(if(has_slots, toFloat64(measured), by_expert[expert + 1] / (copy + copies_from_here - 1))) AS tokens,
    toBool(min(has_slots)) AS is_measured
FROM placed
ARRAY JOIN
    range(slots) AS slot, held AS expert, arrayResize(by_slot, slots) AS measured,
    arrayEnumerateUniq(held) AS copy, arrayReverse(arrayEnumerateUniq(arrayReverse(held))) AS copies_from_here
GROUP BY revision, experts, minute, replica, layer_idx, gpu;

-- Each layer waits for its own busiest GPU, so a model's balance is the mean of its layers'.
CREATE OR REPLACE VIEW moe_balance AS
SELECT
    revision, experts, minute, replica, layer_idx,
    avg(tokens) / max(tokens) AS balance,
    argMax(gpu, tokens) AS busiest_gpu,
    min(gpus.is_measured) AS is_measured
FROM (/* moe_gpu_load */) AS gpus
GROUP BY revision, experts, minute, replica, layer_idx
HAVING max(tokens) > 0;
