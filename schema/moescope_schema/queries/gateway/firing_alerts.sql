SELECT model, rule, severity, toUnixTimestamp(starts_at) AS since, toBool(is_muted) AS is_muted, summary, labels
FROM moe_alerts
WHERE state = 'firing' AND model != ''
ORDER BY starts_at, fingerprint
