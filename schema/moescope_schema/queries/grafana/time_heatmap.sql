-- Grafana draws a cell up to its time, so each gets the end of its step.
SELECT
    toDateTime64(start_s + greatest(0, lines.x[2] - lines.x[1]), 3, 'UTC') AS x,
    lines.y AS y,
    if(isFinite(cell), cell, NULL) AS value
FROM catalogue_query AS lines
ARRAY JOIN lines.x AS start_s, lines.values AS cell
