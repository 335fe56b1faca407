WITH
    /* panels/parts/steps */,
    /* panels/parts/shape */,
    /* panels/parts/ranks */,
    cells AS
    (
        SELECT
            concat(replica, if(replica = '', '', ' '), 'rank ', toString(rank)) AS y, (length(replica), replica, rank) AS position,
            layer_idx, sum(layer_us) / sum(timed) AS measured
        FROM
        (
            SELECT replica, rank, any(layer_ids) AS ids, sumForEach(time_us) AS times, sumForEach(timed_steps) AS counts
            FROM ranks
            WHERE /* panels/parts/in_range */
            GROUP BY replica, rank, layers_hash
        )
        ARRAY JOIN ids AS layer_idx, times AS layer_us, counts AS timed
        WHERE /* panels/parts/of_layers */
        GROUP BY replica, rank, layer_idx
    )
/* panels/parts/as_heatmap */
