INSERT INTO rank_rollups
(
    span_s, model, start, revision, experts, replica, rank, gpu_id, layer_ids, first_seen, last_seen, ranks, state,
    steps, timed_steps, time_us, tokens, aux_losses, aux_windows, audits
)
SELECT
    10, model, toStartOfInterval(timestamp, INTERVAL 10 SECOND), revision, experts, replica, rank, gpu_id,
    layers.layer_idx,
    min(timestamp), max(timestamp), max(ranks), argMax(state, (timestamp, sequence)),
    sumForEach(layers.steps),
    sumForEach(arrayMap((steps, us) -> steps * (us IS NOT NULL), layers.steps, layers.latency_us)),
    sumForEach(arrayMap((steps, us) -> steps * ifNull(us, 0), layers.steps, layers.latency_us)),
    sumForEachIf(layers.tokens, has_audit),
    sumForEachIf(arrayMap(loss -> ifNull(loss, 0), layers.aux_loss), arrayExists(loss -> loss IS NOT NULL, layers.aux_loss) AS has_losses),
    sumForEachIf(arrayMap(loss -> loss IS NOT NULL, layers.aux_loss), has_losses),
    sumMapIf(
        map(
            'tokens', arraySum(layers.tokens),
            'padding_tokens', arraySum(layers.padding_tokens),
            'skipped_picks', arraySum(layers.skipped_picks),
            'invalid_ids', arraySum(layers.invalid_ids),
            'non_finite_gates', arraySum(layers.non_finite_gates),
            'repeated_ids', arraySum(layers.repeated_ids),
            'broken_layers', toUInt64(broken_layers)
        ),
        has_audit
    )
FROM window_reports FINAL
WHERE /* breakdowns/these_windows */
GROUP BY ALL
