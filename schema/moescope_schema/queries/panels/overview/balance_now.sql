WITH /* panels/parts/steps */, /* panels/parts/shape */, /* panels/parts/gpus */
SELECT avg(balance) AS value
FROM gpus
WHERE /* panels/parts/last_minutes */
HAVING count() > 0
