WITH
    /* panels/parts/stragglers */,
    /* panels/parts/alerts */,
    /* panels/parts/health */,
    /* panels/parts/drift */,
    (number -> toString(round(toFloat64(number), 2))) AS rounded,
    (name -> if(name = '', '', concat(' of ', name))) AS of,
    -- An area's most urgent finding answers for it. These are in the order of urgency.
    ['unknown', 'ok', 'info', 'warning', 'critical'] AS statuses,
    findings AS
    (
        SELECT
            area, if(min(is_muted), 'info', argMax(severity, (NOT is_muted, urgency))) AS status, 2 AS precedence,
            concat(
                argMax(concat(rule, if(is_muted, ' (muted)', ''), ': ', summary), (NOT is_muted, urgency, -toInt64(starts_at), rule)),
                if(count() > 1, concat(' (and ', toString(count() - 1), ' more)'), '')
            ) AS finding,
            toNullable(min(starts_at)) AS began
        FROM alerts
        WHERE is_firing AND area != ''
        GROUP BY area
        UNION ALL
        SELECT
            'Telemetry',
            multiIf(count() = 0, 'unknown', countIf(health.status = 'critical') > 0, 'critical', countIf(trouble != '') > 0, 'warning', 'ok'),
            0,
            multiIf(
                count() = 0, 'No engine has reported in the last 15 minutes of this range.',
                countIf(trouble != '') > 0,
                concat(
                    argMaxIf(concat(if(replica = '', '', concat('Replica ', replica, ': ')), trouble), (health.status = 'critical', replica), trouble != ''),
                    '. ', toString(sum(ranks_heard)), ' of ', toString(sum(ranks_expected)), ' ranks report.'
                ),
                min(is_closed), 'Every engine has closed, with its counts complete.',
                concat('The data can be trusted: ', toString(sumIf(ranks_heard, NOT is_closed)), ' of ', toString(sumIf(ranks_expected, NOT is_closed)), ' ranks report.')
            ),
            if(count() = 0 AND data_to_s > 0, toDateTime(data_to_s), minIfOrNull(toDateTime(last_seen), is_silent))
        FROM health
        UNION ALL
        SELECT
            'Telemetry', 'info', 0,
            concat('This name has had several numbers of experts. Only the newest, ', toString(shape_experts), ', is shown.'),
            toDateTime(data_from_s)
        WHERE shape_count > 1
        UNION ALL
        SELECT
            'Routing', multiIf(count() = 0, 'unknown', max(latest) > 1, 'info', 'ok'), 0,
            if(
                count() = 0, 'No alert, but no recent drift score either: too little traffic, or still learning.',
                concat('No alert. Drift is at ', rounded(max(latest)), 'x its threshold.')
            ),
            NULL
        FROM (SELECT argMax(ratio, timestamp) AS latest FROM drift WHERE timestamp >= toDateTime(end_s - 300) GROUP BY phase)
        UNION ALL
        SELECT
            'GPUs', if(count() = 0, 'unknown', 'ok'), 1,
            if(
                count() = 0, 'No alert, but no recent GPU load or times to compare either.',
                concat(
                    'No alert. The busiest is GPU ',
                    argMin(concat(toString(indexOf(gpu_tokens, arrayMax(gpu_tokens)) - 1), of(replica), ' in layer ', toString(layer_idx)), balance),
                    ', at ', rounded(1 / min(balance)), 'x the mean.'
                )
            ),
            NULL
        FROM gpus
        WHERE /* panels/parts/last_minutes */
        UNION ALL
        SELECT
            'GPUs', if(reading IN ('like its peers', 'has less load'), 'ok', 'warning') AS seen, 0,
            if(
                seen = 'ok', 'No alert, and no rank is slower than its peers.',
                concat('Rank ', toString(rank), of(served_by), ' takes ', rounded(slowness), 'x the time of its peers: ', reading, '.')
            ),
            if(seen = 'ok', NULL, toDateTime(since))
        FROM (SELECT * FROM stragglers ORDER BY reading = 'has less load', greatest(slowness, 1 / slowness) DESC LIMIT 1)
        WHERE data_to_s >= end_s - 300
    )
SELECT area AS question, status, finding AS answer, toDateTime64(began, 3, 'UTC') AS since, /* panels/parts/view_of_area */ AS view
FROM findings
ORDER BY indexOf(['Telemetry', 'Routing', 'GPUs'], area), indexOf(statuses, status) DESC, precedence DESC
LIMIT 1 BY area
