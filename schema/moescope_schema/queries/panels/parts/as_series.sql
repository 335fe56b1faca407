-- `points` as a series. A NULL breaks the line where the data stops for longer than a window could be.
SELECT toDateTime64(point.1, 3, 'UTC') AS time, toString(name) AS series, point.2 AS value
FROM
(
    SELECT
        at_s, name, if(isFinite(measured), toFloat64(measured), NULL) AS known,
        leadInFrame(at_s) OVER (PARTITION BY name ORDER BY at_s ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS next_s
    FROM points
)
ARRAY JOIN arraySlice([(at_s, known), (at_s + stride_s, NULL)], 1, 1 + (next_s > at_s + greatest(stride_s, 120))) AS point
ORDER BY time, series
