WITH /* panels/placement/parts/outlook */
SELECT avg(achievable) AS value
FROM outlook
HAVING count() > 0
