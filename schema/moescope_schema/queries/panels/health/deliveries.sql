WITH /* panels/parts/steps */
SELECT
    timestamp AS time, toString(receiver) AS target,
    multiIf(state = 'delivered', 'ok', state = 'failed', 'critical', attempts > 0, 'warning', 'info') AS status,
    toString(state) AS stage, toString(kind) AS news, attempts, last_error
FROM moe_deliveries
WHERE timestamp >= toDateTime(since_s) AND timestamp < toDateTime64(until_s + 1, 3)
ORDER BY time DESC, target
LIMIT 100
