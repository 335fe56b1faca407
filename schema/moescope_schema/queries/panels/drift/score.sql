WITH
    /* panels/parts/steps */,
    /* panels/parts/drift */,
    points AS
    (
        SELECT step_of(timestamp) AS at_s, name, max(each) AS measured
        FROM drift
        ARRAY JOIN [if(phase = '', 'unknown phase', phase), 'threshold'] AS name, [ratio, 1] AS each
        GROUP BY at_s, name
    )
/* panels/parts/as_series */
