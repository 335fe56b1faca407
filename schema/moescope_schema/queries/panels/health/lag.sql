WITH
    /* panels/parts/steps */,
    /* panels/parts/collectors */,
    points AS
    (
        SELECT at_s, 'mean' AS name, sum(lag_s) / sum(lagged_windows) AS measured
        FROM collectors
        GROUP BY at_s
        HAVING sum(lagged_windows) > 0
    )
/* panels/parts/as_series */
