/* panels/placement/parts/sources */,
-- The last change of each replica that served in the range. Placements within 10 seconds are one change.
-- It is gathered into one value, since a named subquery would run again at each use.
(
    SELECT groupArray((replica, layer_idx, prior, last))
    FROM
    (
        SELECT
            replica, layer_idx, arrayMax(arrayFilter(at -> at <= changed, made)) AS last,
            arrayMax(arrayFilter(at -> at < changed - 10, made)) AS prior
        FROM
        (
            -- A restart sends the same placement again, which is no change.
            SELECT
                replica, layer_idx, groupArray(since) AS made,
                arraySort(groupArray((since, cityHash64(gpu_count, held)))) AS sent,
                max(arrayLast((new, old) -> new.2 != old.2, arrayPopFront(sent), arrayPopBack(sent)).1)
                    OVER (PARTITION BY replica) AS changed
            FROM placements
            WHERE (replica, layer_idx, since) IN (
                SELECT replica, layer_idx, since
                FROM placements
                WHERE replica IN (
                    SELECT replica FROM traffic_rollups
                    WHERE model = {model:String} AND span_s = finest_s AND start >= toDateTime(from_s) AND start <= toDateTime(until_s)
                )
                ORDER BY since DESC
                LIMIT 16 BY replica, layer_idx
            )
            GROUP BY replica, layer_idx
        )
        WHERE prior > 0
    )
) AS all_changes,
changes AS
(
    SELECT change.1 AS replica, change.2 AS layer_idx, change.3 AS prior, change.4 AS last
    FROM (SELECT arrayJoin(all_changes) AS change)
),
-- The traffic of up to ten minutes after it, which neither plan was made from. It is scored under both, so that
-- a change of traffic is not taken for the rebalance's doing.
afterwards AS
(
    SELECT replica, layer_idx, sumForEach(token_counts) AS tokens
    FROM replica_loads
    WHERE start <= toDateTime(until_s) AND (replica, start) IN (
        SELECT replica, down(toInt64(max(last)) + finest_s - 1, finest_s) + arrayJoin(range(0, 600, finest_s))
        FROM changes
        GROUP BY replica
    )
    GROUP BY replica, layer_idx
    HAVING arraySum(tokens) > 0
),
scored AS
(
    SELECT
        replica, layer_idx, since, since_ns, held,
        -- An expert's copies share evenly. Sorting by expert and back is far quicker than a lookup for each slot.
        arrayPushFront(tokens, 0) AS loads_from_empty,
        arrayDifference(arraySort(arrayPushFront(held, -1))) AS rises,
        arrayFilter((_, rise) -> rise > 0, range(length(rises)), rises) AS first_copies,
        arrayPopFront(arrayDifference(arrayConcat([0], first_copies, [length(rises)]))) AS copies,
        arrayPopFront(arrayFlatten(arrayMap(
            (load, count) -> arrayWithConstant(toUInt32(count), load / count), arrayResize(loads_from_empty, length(copies)), copies
        ))) AS by_expert,
        arraySort((_, slot) -> slot, by_expert, arraySort((_, expert) -> expert, arrayEnumerate(held), held)) AS by_slot,
        intDiv(length(held), gpu_count) AS per_gpu,
        arrayReduceInRanges('sum', arrayMap(gpu -> (toInt64(gpu * per_gpu + 1), per_gpu), range(gpu_count)), by_slot) AS by_gpu,
        if(length(copies) = length(loads_from_empty), arrayAvg(by_gpu) / arrayMax(by_gpu), NULL) AS its_balance
    FROM placements
    LEFT JOIN afterwards USING (replica, layer_idx)
    WHERE (replica, layer_idx, since) IN (SELECT replica, layer_idx, arrayJoin([prior, last]) FROM changes)
),
rebalances AS
(
    SELECT
        replica, max(made) AS rebalanced, sum(moved) AS moved_slots, avg(old) AS under_old, avg(new) AS under_new,
        under_new - under_old AS gain
    FROM
    (
        SELECT
            replica, max(since) AS made,
            argMin(tuple(its_balance), since_ns).1 AS old, argMax(tuple(its_balance), since_ns).1 AS new,
            argMax(held, since_ns) AS new_held,
            arraySum(arrayMap((was, is) -> was != is, arrayResize(argMin(held, since_ns), length(new_held), -2), new_held)) AS moved
        FROM scored
        GROUP BY replica, layer_idx
    )
    GROUP BY replica
)
