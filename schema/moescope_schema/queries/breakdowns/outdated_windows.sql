-- Those of these spans whose mark is not for exactly their windows, and the placements made before their end.
SELECT model, 10 AS span_s, start_s AS start, windows + placements AS checksum, placements > 0 AS is_placed
FROM
(
    SELECT model, toUInt32(toStartOfInterval(timestamp, INTERVAL 10 SECOND)) AS start_s, sum(raw) AS windows, sum(mark) AS marked
    FROM
    (
        SELECT model, timestamp, version + 1 AS raw, 0 AS mark FROM layer_loads FINAL WHERE /* breakdowns/these_windows */
        UNION ALL
        SELECT model, timestamp, version + 1, 0 FROM window_reports FINAL WHERE /* breakdowns/these_windows */
        UNION ALL
        SELECT model, start, 0, checksum FROM breakdown_marks FINAL WHERE span_s = 10 AND /* breakdowns/these_spans */
    )
    GROUP BY ALL
) AS spans
ASOF LEFT JOIN
(
    SELECT
        model, toUInt32(toStartOfInterval(since, INTERVAL 10 SECOND)) AS since_s,
        sum(sum(cityHash64(since_ns))) OVER (PARTITION BY model ORDER BY since_s) AS placements
    FROM layer_placements FINAL
    WHERE model IN {models:Array(String)}
    GROUP BY model, since_s
) AS made ON spans.model = made.model AND start_s >= since_s
WHERE checksum != marked
