INSERT INTO traffic_rollups
(
    span_s, model, start, revision, experts, top_k, capture_broken, replica, phase, tenant, request_id,
    last_seen, picks, dropped_picks
)
SELECT
    10, model, toStartOfInterval(timestamp, INTERVAL 10 SECOND),
    revision, experts, top_k, capture_broken, replica, phase, tenant, request_id,
    max(timestamp), sum(picks), sum(arraySum(dropped_counts))
FROM layer_loads FINAL
WHERE /* breakdowns/these_windows */
GROUP BY ALL
