WITH
    /* panels/parts/request */,
    -- Its minutes first: looking for it in all the raw data would take seconds.
    assumeNotNull((
        SELECT (toInt64(min(start)), toInt64(max(last_seen))) FROM sampled WHERE request_id = chosen_request AND chosen_request != ''
    )) AS served
SELECT toString(layer_idx) AS y, range(toUInt32(shape_experts)) AS x, CAST(sumForEach(token_counts), 'Array(Float64)') AS values
FROM layer_loads FINAL
WHERE /* panels/parts/of_model */ AND request_id = chosen_request AND NOT capture_broken
    AND timestamp >= toDateTime(served.1) AND timestamp < toDateTime64(served.2 + 1, 3)
    AND /* panels/parts/of_replicas */ AND /* panels/parts/of_tenants */
    AND /* panels/parts/of_phases */ AND /* panels/parts/of_layers */
GROUP BY layer_idx
ORDER BY layer_idx
