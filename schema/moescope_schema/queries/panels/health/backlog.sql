WITH
    /* panels/parts/steps */,
    /* panels/parts/collectors */,
    points AS
    (
        SELECT at_s, name, max(each) AS measured
        FROM collectors
        ARRAY JOIN ['by model', 'by replica, tenant and GPU'] AS name, [stale_spans, stale_breakdowns] AS each
        GROUP BY at_s, name
    )
/* panels/parts/as_series */
