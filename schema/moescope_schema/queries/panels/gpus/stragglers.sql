WITH /* panels/parts/stragglers */
SELECT *
FROM stragglers
ORDER BY greatest(slowness, 1 / slowness) DESC, served_by, rank
LIMIT 20
