WITH /* panels/parts/layers */
SELECT layer, expert, picks, part, times_mean
FROM (/* panels/parts/expert_rows */)
ORDER BY times_mean, layer, expert
LIMIT 20
