-- Grafana takes the width of a cell from the first two x, so a single one gets an empty neighbour.
SELECT cell_x AS x, lines.y AS y, if(isFinite(cell), cell, NULL) AS value
FROM catalogue_query AS lines
ARRAY JOIN
    arrayResize(lines.x, greatest(2, length(lines.x)), toUInt32(lines.x[1] + 1)) AS cell_x,
    arrayResize(lines.values, greatest(2, length(lines.x)), nan) AS cell
