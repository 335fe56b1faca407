-- What each tenant and sampled request gave to some experts, before and now. The arrays follow `experts`.
SELECT
    is_now,
    CAST(phase, 'String') AS phase,
    CAST(tenant, 'String') AS tenant,
    request AS request_id,
    sumForEach(arrayMap((layer, expert) -> (layer = layer_idx) * counts[expert + 1], {layers:Array(UInt16)}, {experts:Array(UInt32)})) AS expert_picks,
    sumForEach(arrayMap(layer -> (layer = layer_idx) * all_picks, {layers:Array(UInt16)})) AS layer_picks,
    sumForEach(arrayMap(layer -> (layer = layer_idx) * drops, {layers:Array(UInt16)})) AS layer_drops
FROM
(
    -- Added up first, since a lambda copies the arrays that it looks into.
    SELECT
        timestamp >= toDateTime({since:UInt32}) AS is_now, phase, tenant, if(is_now, request_id, '') AS request, layer_idx,
        sumForEach(token_counts) AS counts, sum(picks) AS all_picks, sum(arraySum(dropped_counts)) AS drops
    FROM
    (
        SELECT timestamp, phase, tenant, request_id, layer_idx, token_counts, picks, dropped_counts
        FROM layer_loads
        PREWHERE cityHash64(replica, rank) % {one_rank_in:UInt32} = 0 AND layer_idx IN {layers:Array(UInt16)}
        WHERE model = {model:String} AND NOT capture_broken
            AND (
                (timestamp >= toDateTime({before_since:UInt32}) AND timestamp < toDateTime64({before_until:UInt32}, 3))
                OR (timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32}, 3))
            )
        ORDER BY version DESC
        LIMIT 1 BY timestamp, stream, sequence, bucket, layer_idx  -- as FINAL would, but on the sample alone
    )
    GROUP BY is_now, phase, tenant, request, layer_idx
)
GROUP BY is_now, phase, tenant, request_id
