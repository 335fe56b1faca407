-- An alert about no particular model, replica, phase or layer is about them all.
alerts AS
(
    SELECT
        *, labels['replica'] AS replica, toInt32OrDefault(labels['layer'], toInt32(-2)) AS layer_idx,
        fired_at IS NOT NULL AND (ends_at IS NULL OR ends_at > toDateTime(until_s)) AS is_firing,
        multiIf(
            rule IN ('RoutingDrift', 'HotExpert', 'ExpertWentCold', 'RouterCollapse', 'TokenDrops'), 'Routing',
            rule IN ('GpuImbalance', 'SlowRank'), 'GPUs',
            rule = 'TelemetryBroken', 'Telemetry',
            ''
        ) AS area,
        indexOf(['info', 'warning', 'critical'], severity) AS urgency
    FROM moe_alerts
    WHERE model IN ('', {model:String}) AND starts_at <= toDateTime(until_s) AND (ends_at IS NULL OR ends_at >= toDateTime(since_s))
        AND (replica = '' OR /* panels/parts/of_replicas */)
        AND (phase = '' OR /* panels/parts/of_phases */)
        AND (layer_idx = -2 OR /* panels/parts/of_layers */)
)
