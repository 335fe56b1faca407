WITH /* panels/parts/steps */
SELECT
    toString(replica) AS served_by,
    (sumMap(audits) AS totals)['broken_layers'] AS broken_layers,
    totals['invalid_ids'] AS invalid_ids,
    totals['non_finite_gates'] AS non_finite_gates,
    totals['repeated_ids'] AS repeated_ids,
    totals['skipped_picks'] AS skipped_picks,
    totals['padding_tokens'] / nullIf(totals['padding_tokens'] + totals['tokens'], 0) AS padding
FROM rank_rollups FINAL
WHERE model = {model:String} AND /* panels/parts/of_replicas */ AND /* panels/parts/in_range */ AND notEmpty(audits)
GROUP BY replica
ORDER BY broken_layers DESC, invalid_ids + non_finite_gates DESC, length(replica), replica
LIMIT 200
