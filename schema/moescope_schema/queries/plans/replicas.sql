-- The replicas that served in the range, the best one to plan for first: it has a placement, and still runs.
SELECT
    replica,
    toUnixTimestamp(max(timestamp)) AS last_seen_s,
    replica IN (
        SELECT replica FROM layer_placements
        WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
    ) AS is_placed
FROM window_reports
WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
    AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32} + 1, 3)
    AND layers.steps.size0 > 0
GROUP BY replica
ORDER BY is_placed DESC, last_seen_s + 60 >= max(last_seen_s) OVER () DESC, replica
