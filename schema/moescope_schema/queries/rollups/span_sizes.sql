-- How much raw data each of these spans holds. It stops at `most_rows`, so that it is cheap for any fleet.
SELECT toUInt32(toStartOfInterval(timestamp, toIntervalSecond({span_s:UInt16}))) AS start_s, count() AS rows, sum(width) AS cells
FROM
(
    SELECT * FROM
    (
        SELECT timestamp, toUInt32(experts + 32) AS width FROM layer_loads WHERE /* breakdowns/these_windows */
        UNION ALL
        SELECT timestamp, toUInt32(8 * length(layers.layer_idx) + 32) FROM window_reports WHERE /* breakdowns/these_windows */
    )
    LIMIT {most_rows:UInt32}
)
GROUP BY start_s
