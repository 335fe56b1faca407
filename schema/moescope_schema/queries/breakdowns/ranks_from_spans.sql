INSERT INTO rank_rollups
(
    span_s, model, start, revision, experts, replica, rank, gpu_id, layer_ids, first_seen, last_seen, ranks, state,
    steps, timed_steps, time_us, tokens, aux_losses, aux_windows, audits
)
SELECT
    {span_s:UInt16}, model, toStartOfInterval(start, toIntervalSecond({span_s:UInt16})),
    revision, experts, replica, rank, gpu_id, layer_ids,
    min(first_seen), max(last_seen), max(ranks), argMax(state, last_seen),
    sumForEach(steps), sumForEach(timed_steps), sumForEach(time_us), sumForEach(tokens),
    sumForEach(aux_losses), sumForEach(aux_windows), sumMap(audits)
FROM rank_rollups FINAL
WHERE span_s = {from_span_s:UInt16} AND /* breakdowns/these_spans */
GROUP BY ALL
