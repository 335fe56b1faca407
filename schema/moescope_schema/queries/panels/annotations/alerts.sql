WITH /* panels/parts/steps */, /* panels/parts/alerts */
SELECT
    toDateTime64(starts_at, 3, 'UTC') AS time,
    toDateTime64(greatest(starts_at, ifNull(ends_at, toDateTime(least(until_s, now_s)))), 3, 'UTC') AS timeEnd,
    concat(rule, ': ', summary) AS text
FROM (SELECT * FROM alerts WHERE fired_at IS NOT NULL ORDER BY starts_at DESC LIMIT 200)
ORDER BY time, text
