-- The picks that each GPU's experts took in each span of `span_s`, a constant of the including query.
-- Unless they were measured by slot, an expert's copies share evenly.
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
    -- Summing between the moments at which any placement changed is much quicker than joining each window.
    (
        SELECT arraySort(arrayPushBack(groupUniqArray(toUnixTimestamp64Milli(since)), 0))
        FROM layer_placements
        WHERE model = {model:String} AND since >= toDateTime({since:UInt32}) AND since < toDateTime64({until:UInt32} + 1, 3)
    ) AS changes_ms,
    spans AS
    (
        SELECT
            revision, experts, replica, layer_idx,
            toStartOfInterval(timestamp, toIntervalSecond(span_s)) AS start,
            max(timestamp) AS last_seen,
            sumForEach(token_counts) AS by_expert,
            sumForEach(slot_counts) AS by_slot
        FROM windows
        GROUP BY revision, experts, replica, layer_idx, start, roundDown(toUnixTimestamp64Milli(timestamp), changes_ms)
    ),
    -- A model may have thousands of old placements. Only the last before the range, and those in it, are read.
    in_force AS
    (
        SELECT
            revision, experts, replica, layer_idx, since, gpus, physical_to_logical AS held, length(held) AS slots,
            arrayEnumerateUniq(held) + arrayReverse(arrayEnumerateUniq(arrayReverse(held))) AS copies_and_one
        FROM moe_placements
        WHERE model = {model:String} AND (revision, experts, replica, layer_idx, since) GLOBAL IN (
            SELECT revision, experts, replica, layer_idx, max(since)
            FROM layer_placements
            WHERE model = {model:String} AND since < toDateTime64({until:UInt32} + 1, 3)
            GROUP BY revision, experts, replica, layer_idx, greatest(since, toDateTime64({since:UInt32}, 3))
        )
    )
SELECT
    revision, experts, start, replica, layer_idx,
    sumForEach(arrayReduceInRanges(
        'sum',
        arrayMap(gpu -> (gpu * intDiv(slots, gpus) + 1, intDiv(slots, gpus)), range(gpus)),
        if(
            length(by_slot) = slots AND arraySum(by_slot) = arraySum(by_expert) AS has_slots,
            CAST(by_slot, 'Array(Float64)'),
            arrayMap((expert, n) -> by_expert[expert + 1] / (n - 1), held, copies_and_one)
        )
    )) AS gpu_tokens,
    toBool(min(has_slots)) AS is_measured
FROM spans
ASOF JOIN in_force
    ON spans.revision = in_force.revision AND spans.experts = in_force.experts
    AND spans.replica = in_force.replica AND spans.layer_idx = in_force.layer_idx
    AND last_seen >= since
GROUP BY revision, experts, start, replica, layer_idx
