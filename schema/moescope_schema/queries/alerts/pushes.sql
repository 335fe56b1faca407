-- How far each tenant and sampled request pushes some experts from their usual shares, before and now.
SELECT
    timestamp >= toDateTime({since:UInt32}) AS is_now,
    CAST(tenant, 'String') AS tenant,
    if(is_now, loads.request_id, '') AS request_id,
    sum(loads.picks) AS picks,
    sum(arraySum(
        (layer, expert, weight, usual) -> (layer = layer_idx) * weight * (token_counts[expert + 1] - usual * loads.picks),
        {layers:Array(UInt16)}, {experts:Array(UInt32)}, {weights:Array(Float64)}, {usual:Array(Float64)}
    )) AS push,
    sum(arraySum(dropped_counts)) AS drops
FROM layer_loads AS loads FINAL
PREWHERE cityHash64(replica, rank) % {one_rank_in:UInt32} = 0
WHERE model = {model:String} AND phase = {phase:String} AND NOT capture_broken AND layer_idx IN {layers:Array(UInt16)}
    AND (
        (timestamp >= toDateTime({before_since:UInt32}) AND timestamp < toDateTime64({before_until:UInt32}, 3))
        OR (timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32}, 3))
    )
GROUP BY is_now, tenant, request_id
