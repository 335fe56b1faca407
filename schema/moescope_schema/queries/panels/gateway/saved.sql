WITH /* panels/parts/gateway_spans */,
-- A range in which everything hit has no decisions of its own, so the day before it counts too.
costs AS
(
    SELECT gateway, sum(duration_sum_ms) / nullIf(sum(timed_events), 0) AS decision_ms
    FROM chosen
    WHERE outcome = 'decision' AND start >= toDateTime(greatest(first_s, 86400) - 86400)
    GROUP BY gateway
)
SELECT sum(if(is_hit, events * decision_ms, 0) - duration_sum_ms) / 1000 AS value
FROM spans
JOIN costs USING (gateway)
WHERE outcome != 'decision' AND decision_ms IS NOT NULL
HAVING count() > 0
