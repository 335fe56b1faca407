-- A longer sum would only look better balanced, so an hour takes the mean of its minutes.
INSERT INTO gpu_rollups (span_s, model, start, revision, experts, replica, layer_idx, gpu_tokens, balance, is_measured)
SELECT
    {span_s:UInt16}, model, longer_start, revision, experts, replica, layer_idx, gpu_tokens,
    if({span_s:UInt16} = 3600, mean_balance, /* shared/balance */), all_measured
FROM
(
    SELECT
        model, toStartOfInterval(start, toIntervalSecond({span_s:UInt16})) AS longer_start,
        revision, experts, replica, layer_idx,
        sumForEach(shorter.gpu_tokens) AS gpu_tokens,
        avgIf(balance, isFinite(balance)) AS mean_balance,
        min(is_measured) AS all_measured
    FROM gpu_rollups AS shorter FINAL
    WHERE span_s = {from_span_s:UInt16} AND /* breakdowns/these_spans */
    GROUP BY ALL
)
