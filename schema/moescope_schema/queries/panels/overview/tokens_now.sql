SELECT avg(total) AS value
FROM
(
    SELECT time, sum(value) AS total, max(time) OVER () AS latest
    FROM (/* panels/overview/tokens */)
    GROUP BY time
)
WHERE time > latest - 60
HAVING count(total) > 0
