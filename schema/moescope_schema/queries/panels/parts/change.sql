/* panels/parts/loads */,
/* panels/parts/alerts */,
-- Before and after the first routing alert that still fires; failing that, the last quarter against the rest.
assumeNotNull((
    SELECT toInt64(min(starts_at)) FROM alerts WHERE is_firing AND area = 'Routing' AND starts_at >= down(data_from_s + 120, 1)
)) AS alerted_s,
toInt64(down(if(alerted_s > 0, alerted_s, intDiv(data_from_s + 3 * data_to_s, 4)), greatest(finest_s, 60))) AS change_s,
changes AS
(
    SELECT
        layer_idx, earlier / arraySum(earlier) AS before, later / arraySum(later) AS after, after - before AS change
    FROM
    (
        SELECT
            layer_idx,
            sumForEachIf(token_counts, start < down(change_s, 1)) AS earlier,
            sumForEachIf(token_counts, start >= down(change_s, 1)) AS later
        FROM loads
        WHERE covers(span_s, start, from_s, change_s) OR covers(span_s, start, change_s, to_s)
        GROUP BY layer_idx
        HAVING arraySum(earlier) > 0 AND arraySum(later) > 0
    )
)
