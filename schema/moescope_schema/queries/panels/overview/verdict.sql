WITH
    60 AS shortest_s,
    /* panels/parts/range */,
    /* panels/parts/shape */,
    /* panels/parts/alerts */,
    /* panels/parts/health */,
    /* panels/parts/gpus */,
    /* panels/parts/drift */,
    (number -> toString(round(toFloat64(number), 2))) AS rounded,
    (name -> if(name = '', '', concat(' of ', name))) AS of,
    -- An area's most urgent finding answers for it. These are in the order of urgency.
    ['unknown', 'ok', 'info', 'warning', 'critical'] AS statuses,
    findings AS
    (
        SELECT
            area, if(max(is_muted) AND min(is_muted), 'info', argMax(severity, (NOT is_muted, urgency))) AS status, 1 AS is_alert,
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
            if(count() = 0 AND data_to_s > 0, down(data_to_s, 1), minIfOrNull(toDateTime(last_seen), is_silent))
        FROM health
        UNION ALL
        SELECT
            'Routing', multiIf(count() = 0, 'unknown', max(latest) > 1, 'info', 'ok'), 0,
            if(
                count() = 0, 'No alert, but no recent drift score either: too little traffic, or still learning.',
                concat('No alert. Drift is at ', rounded(max(latest)), 'x its threshold.')
            ),
            NULL
        FROM (SELECT argMax(ratio, timestamp) AS latest FROM drift WHERE timestamp >= down(end_s - 300, 1) GROUP BY phase)
        UNION ALL
        SELECT
            'GPUs', if(count() = 0, 'unknown', 'ok'), 0,
            if(
                count() = 0, 'No alert, but no recent GPU load either: it needs a placement.',
                concat(
                    'No alert. The busiest is GPU ',
                    argMin(concat(toString(indexOf(gpu_tokens, arrayMax(gpu_tokens)) - 1), of(replica), ' in layer ', toString(layer_idx)), balance),
                    ', at ', rounded(1 / min(balance)), 'x the mean.'
                )
            ),
            NULL
        FROM gpus
        WHERE span_s = finest_s AND start >= down(greatest(since_s, end_s - 120), finest_s) AND start <= down(until_s, 1)
    )
SELECT area AS question, status, finding AS answer, toDateTime64(began, 3, 'UTC') AS since
FROM findings
ORDER BY indexOf(['Telemetry', 'Routing', 'GPUs'], area), indexOf(statuses, status) DESC, is_alert DESC
LIMIT 1 BY area
