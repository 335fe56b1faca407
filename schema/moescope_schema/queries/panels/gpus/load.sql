WITH
    /* panels/parts/steps */,
    /* panels/parts/shape */,
    /* panels/parts/gpus */,
    cells AS
    (
        SELECT
            concat(replica, if(replica = '', '', ' '), 'GPU ', toString(gpu)) AS y, (length(replica), replica, gpu) AS position,
            layer_idx, measured
        FROM
        (
            SELECT replica, layer_idx, sumForEach(gpu_tokens) AS tokens
            FROM gpus
            WHERE /* panels/parts/in_range */
            GROUP BY replica, layer_idx
        )
        ARRAY JOIN range(length(tokens)) AS gpu, tokens / arrayAvg(tokens) AS measured
    )
/* panels/parts/as_heatmap */
