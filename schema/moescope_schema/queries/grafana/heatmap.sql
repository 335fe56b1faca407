-- Grafana takes every cell's width from the first two x. So gaps are filled, and a single x gets a neighbour.
SELECT cell_x AS x, y, if(place > 0 AND isFinite(values[place]), values[place], NULL) AS value
FROM
(
    SELECT y, values, mapPopulateSeries(x, arrayEnumerate(x), toUInt32(greatest(x[-1], x[1] + 1))) AS places
    FROM catalogue_query
)
ARRAY JOIN places.1 AS cell_x, places.2 AS place
