-- The columns of `Report`, for each window. One that was sent twice may show twice, which changes nothing.
WITH
    arraySum(layers.tokens) AS routed,
    greatest(routed * top_k, arraySum(layers.picks), 1) AS expected,
    arraySum(layers.invalid_ids) AS invalid,
    arraySum(layers.non_finite_gates) AS non_finite,
    arraySum(layers.picks) + arraySum(layers.dropped_picks) + arraySum(layers.skipped_picks) + invalid + non_finite AS counted,
    greatest(length(layers.steps), 1) AS layer_count
SELECT
    indexOf({models:Array(String)}, model) AS place,
    CAST(replica, 'String') AS replica,
    rank,
    toUnixTimestamp64Milli(timestamp) / 1000 AS end_s,
    end_s - toUnixTimestamp64Milli(window_start) / 1000 AS window_s,
    ranks,
    CAST(revision, 'String') AS revision,
    CAST(state, 'String') AS state,
    problem,
    mirror,
    has_audit,
    multiIf(
        broken_layers > 0, 'its tokens pick the same expert twice, so the ids were not captured',
        invalid > expected / 1000, 'its expert ids are out of range',
        non_finite > expected / 1000, 'its gate weights are NaN or infinite',
        -- A GPU that is read in the middle of a step is off by that step.
        has_audit AND top_k > 0 AND NOT mirror AND arrayMax(layers.steps) >= 20 AND abs(counted / greatest(routed * top_k, 1) - 1) > 0.5,
        'its picks do not add up to tokens times top_k',
        ''
    ) AS audit_failure,
    arrayMin(layers.layer_idx) AS stage,
    if(has_audit, routed, expected * (counted > 0) / greatest(top_k, 1)) / layer_count AS tokens,
    arraySum(layers.steps) / layer_count AS steps,
    ifNull(arrayReduce('avg', layers.latency_us), nan) AS step_us
FROM window_reports
WHERE model IN {models:Array(String)} AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32}, 3)
    AND end_s >= {sinces:Array(UInt32)}[place] AND end_s < {untils:Array(UInt32)}[place]
    AND (bitShiftRight(stream, 32) = {import_mark:UInt32}) = {imported:Bool}
ORDER BY end_s
