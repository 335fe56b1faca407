WITH
    /* panels/parts/steps */,
    /* panels/parts/collectors */,
    points AS
    (
        SELECT at_s, name, sum(each) AS measured
        FROM collectors
        ARRAY JOIN
            ['rejected records', 'refused requests', 'failed writes', 'failed rollups'] AS name,
            [rejected_records, refused_requests, failed_writes, failed_rollups] AS each
        GROUP BY at_s, name
    )
/* panels/parts/as_series */
