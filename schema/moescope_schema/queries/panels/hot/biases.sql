WITH /* panels/parts/steps */, /* panels/parts/shape */
SELECT toString(layer_idx) AS y, range(toUInt32(shape_experts)) AS x, CAST(argMax(biases, (timestamp, replica, rank)), 'Array(Float64)') AS values
FROM moe_router_stats
WHERE model = {model:String} AND length(biases) = shape_experts AND /* panels/parts/of_replicas */ AND /* panels/parts/of_layers */
    AND timestamp >= toDateTime(greatest(since_s, data_to_s - 20)) AND timestamp < toDateTime64(data_to_s + 1, 3)
GROUP BY layer_idx
ORDER BY layer_idx
