WITH /* panels/parts/steps */, /* panels/parts/alerts */
SELECT
    if(is_firing, severity, '') AS status,
    rule,
    phase,
    concat(multiIf(is_firing, 'firing', fired_at IS NULL, 'pending', 'resolved'), if(is_muted, ', muted', '')) AS stage,
    summary,
    toDateTime64(starts_at, 3, 'UTC') AS since,
    toDateTime64(ends_at, 3, 'UTC') AS until,
    /* panels/parts/view_of_area */ AS view
FROM alerts
ORDER BY is_firing DESC, is_muted, if(is_firing, urgency, 0) DESC, starts_at DESC, rule, summary
LIMIT 100
