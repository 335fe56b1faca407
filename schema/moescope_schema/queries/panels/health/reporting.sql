WITH /* panels/parts/steps */, /* panels/parts/health */
SELECT sum(ranks_heard) / sum(ranks_expected) AS value
FROM health
HAVING count() > 0
