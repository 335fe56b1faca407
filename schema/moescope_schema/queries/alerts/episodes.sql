-- Those that are open, or ended since then. Open ones come first, and then the latest.
SELECT
    toJSONString(labels) AS labels_json,
    state,
    toUInt32(starts_at) AS starts_s,
    toUInt32(fired_at) AS fired_s,
    toUInt32(ends_at) AS ends_s,
    toJSONString(annotations) AS annotations_json,
    details,
    is_muted
FROM moe_alerts
WHERE (ends_at IS NULL OR ends_at >= toDateTime({since:UInt32})) AND {model:String} IN ('', model)
ORDER BY state, ifNull(ends_at, starts_at) DESC, fingerprint
LIMIT {limit:UInt32}
