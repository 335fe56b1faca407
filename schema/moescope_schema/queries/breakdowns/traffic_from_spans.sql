INSERT INTO traffic_rollups
(
    span_s, model, start, revision, experts, top_k, capture_broken, replica, phase, tenant, request_id,
    last_seen, picks, dropped_picks
)
SELECT
    {span_s:UInt16}, model, toStartOfInterval(start, toIntervalSecond({span_s:UInt16})),
    revision, experts, top_k, capture_broken, replica, phase, tenant, if({span_s:UInt16} = 3600, '', request_id),
    max(last_seen), sum(picks), sum(dropped_picks)
FROM traffic_rollups FINAL
WHERE span_s = {from_span_s:UInt16} AND /* breakdowns/these_spans */
GROUP BY ALL
