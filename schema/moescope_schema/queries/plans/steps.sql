-- A replica's mean step. Ranks that have the same layers take their steps together, so their picks add up.
WITH
    by_rank AS
    (
        SELECT
            cityHash64(layers.layer_idx) AS stage,
            max(top_k) AS picks_per_token,
            sum(if(mirror, 0, arraySum(layers.picks))) / sum(arraySum(layers.steps)) AS step_picks,
            sum(
                arraySum(arrayMap((us, steps) -> ifNull(us, 0) * steps, layers.latency_us, layers.steps)) AS us
            ) AS moe_us,
            sumIf(dateDiff('microsecond', window_start, timestamp), us > 0) AS timed_us
        FROM window_reports FINAL
        WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
            AND replica = {replica:String} AND arraySum(layers.steps) > 0
            AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32} + 1, 3)
        GROUP BY stage, rank
    ),
    by_stage AS
    (
        SELECT
            max(picks_per_token) AS stage_top_k, sum(step_picks) AS stage_picks,
            sum(moe_us) AS stage_moe_us, sum(timed_us) AS stage_timed_us
        FROM by_rank
        GROUP BY stage
    )
SELECT
    nullIf(max(stage_top_k), 0) AS top_k,
    nullIf(avgOrNull(stage_picks) / top_k, 0) AS step_tokens,
    nullIf(sum(stage_moe_us) / nullIf(sum(stage_timed_us), 0), 0) AS moe_share
FROM by_stage
