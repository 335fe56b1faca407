WITH /* panels/parts/layers */
/* panels/parts/expert_rows */
ORDER BY times_mean DESC, layer, expert
LIMIT 20
