-- A revision that appears, or comes back, after another has been running.
WITH /* panels/parts/steps */, greatest(stride_s, 120) AS pause_s
SELECT appeared AS time, time AS timeEnd, concat('Deploy: revision ', if(revision = '', '(none)', revision)) AS text
FROM
(
    SELECT
        revision, step_of(start) AS at_s, min(first_seen) AS appeared,
        lagInFrame(at_s) OVER (PARTITION BY revision ORDER BY at_s) AS last_at_s,
        lagInFrame(toString(revision), 1, toString(revision)) OVER (ORDER BY appeared, revision) AS previous
    FROM rank_rollups
    WHERE model = {model:String} AND /* panels/parts/of_replicas */
        AND span_s = step_span_s AND start >= toDateTime(greatest(first_step_s - pause_s, 0)) AND start < toDateTime(end_step_s)
    GROUP BY revision, at_s
)
WHERE previous != revision AND last_at_s < at_s - pause_s
    AND appeared >= toDateTime(since_s) AND appeared < toDateTime64(until_s + 1, 3)
ORDER BY time
LIMIT 200
