/* panels/parts/loads */,
/* panels/parts/alerts */,
-- Before and after the first routing alert that still fires; failing that, the last quarter against the rest.
assumeNotNull((
    SELECT down(if(count() > 0, toInt64(min(starts_at)), intDiv(data_from_s + 3 * data_to_s, 4)), greatest(step_span_s, 60))
    FROM alerts
    WHERE is_firing AND area = 'Routing' AND starts_at >= toDateTime(data_from_s + greatest(step_span_s, 120))
)) AS changed,
changes AS
(
    SELECT
        layer_idx, earlier / arraySum(earlier) AS before, later / arraySum(later) AS after, after - before AS change
    FROM
    (
        SELECT
            layer_idx, sumForEachIf(token_counts, NOT is_later) AS earlier, sumForEachIf(token_counts, is_later) AS later
        FROM (SELECT layer_idx, token_counts, start >= changed AS is_later FROM loads WHERE /* panels/parts/in_steps */)
        GROUP BY layer_idx
        HAVING arraySum(earlier) > 0 AND arraySum(later) > 0
    )
)
