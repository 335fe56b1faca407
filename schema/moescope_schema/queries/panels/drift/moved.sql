WITH /* panels/parts/expert_steps */, /* panels/parts/change */
SELECT
    layer_idx AS layer, expert, old AS share_before, new AS share_now, new / nullIf(old, 0) AS factor,
    toDateTime64(changed, 3, 'UTC') AS since
FROM changes
ARRAY JOIN range(shape_experts) AS expert, before AS old, after AS new
ORDER BY abs(new - old) DESC, layer, expert
LIMIT 20
