-- The last quarter of an hour of the range.
least(until_s, now_s) AS end_s,
health AS
(
    SELECT
        *,
        NOT is_closed AND toInt64(last_seen) < end_s - patience_s AS is_silent,
        if(is_silent, 0, least(ranks_reporting, ranks_expected)) AS ranks_heard,
        multiIf(
            is_silent, 'Fell silent',
            broken_layers > 0, 'Broken capture',
            NOT is_complete, 'Ranks missing',
            problem != '', problem,
            lost_picks > 0, 'Has lost picks',
            ''
        ) AS trouble,
        multiIf(is_silent OR broken_layers > 0 OR NOT is_complete, 'critical', trouble != '', 'warning', is_closed, 'info', 'ok') AS status
    FROM moe_replica_health(
        since = toUInt32(greatest({since:UInt32}, least({until:UInt32}, toUInt32(now())) - 900)),
        until = least({until:UInt32}, 4000000000)
    )
    WHERE model = {model:String} AND /* panels/parts/of_replicas */
)
