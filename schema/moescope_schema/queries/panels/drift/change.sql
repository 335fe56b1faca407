WITH /* panels/parts/expert_steps */, /* panels/parts/change */
SELECT
    toString(layer_idx) AS y, range(toUInt32(shape_experts)) AS x, change AS values,
    before AS share_before, after AS share_now
FROM changes
ORDER BY layer_idx
