WITH 60 AS shortest_s, /* panels/parts/range */, /* panels/parts/shape */, /* panels/parts/gpus */
SELECT avg(balance) AS value
FROM gpus
WHERE span_s = finest_s AND start >= down(greatest(since_s, least(until_s, now_s) - 120), finest_s) AND start <= down(until_s, 1)
HAVING count() > 0
