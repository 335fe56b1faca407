-- The most recently active first, but drafts and gateways after the models that serve.
WITH /* panels/parts/steps */
SELECT toString(model) AS value, value AS label
FROM
(
    SELECT model, span_s, start, first_seen, last_seen FROM expert_rollups
    UNION ALL
    SELECT model, span_s, start, first_seen, last_seen FROM rank_rollups
)
WHERE span_s = 3600 AND start >= down(since_s, 3600) AND start <= toDateTime(until_s)
    AND last_seen >= toDateTime(from_s) AND first_seen < toDateTime64(to_s, 3)
GROUP BY model
ORDER BY splitByChar('/', value)[1] = 'gateway' OR endsWith(value, ':draft'), least(max(last_seen), toDateTime(least(until_s, now_s) - 120)) DESC, value
LIMIT 1000
