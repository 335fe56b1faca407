/* panels/placement/parts/sources */,
/* panels/parts/gpus */,
down(greatest(since_s, least(until_s, now_s) - 120), finest_s) AS lately,
-- A ceiling for any plan with the same slots. Each spare slot can halve, third... one expert, so some copy is at
-- least as busy as the next in that line, and shares its GPU with the idlest experts at best.
ceilings AS
(
    SELECT
        replica, layer_idx, gpu_total, slots,
        arraySort(CAST(tokens, 'Array(Float64)')) AS ascending,
        greatest(slots - shape_experts, 0) + 1 AS place,
        arraySlice(arrayReverse(ascending), 1, place) AS hottest,
        arrayReverseSort(arrayFlatten(arrayMap(
            (load, position) -> arrayMap(copies -> load / copies, range(1, intDiv(place, position) + 1)),
            hottest, arrayEnumerate(hottest)
        )))[place] AS busiest_copy,
        arraySum(load -> least(load, busiest_copy), arraySlice(ascending, 1, intDiv(slots, gpu_total) - 1)) AS beside_it,
        -- Two to a GPU, the busiest copies are beside the idlest in turn, and any such pair can be the peak.
        arraySort(arrayFlatten(arrayMap(
            (load, copies) -> arrayWithConstant(copies, load / copies),
            ascending, arrayMap(load -> toUInt32(greatest(1, ceil(load / busiest_copy - 1e-9))), ascending)
        ))) AS copy_loads,
        if(slots = 2 * gpu_total, arrayMax(copy_loads + arrayReverse(copy_loads)), busiest_copy + beside_it) AS peak,
        least(1, arraySum(ascending) / gpu_total / peak) AS ceiling
    FROM
    (
        SELECT replica, layer_idx, sumForEach(token_counts) AS tokens
        FROM replica_loads
        WHERE start >= lately AND start <= toDateTime(until_s)
        GROUP BY replica, layer_idx
        HAVING arraySum(tokens) > 0
    ) AS recent
    JOIN
    (
        SELECT replica, argMax(gpu_count, since_ns) AS gpu_total, argMax(slot_count, since_ns) AS slots
        FROM placements
        GROUP BY replica
    ) AS sizes USING replica
),
outlook AS
(
    SELECT replica, layer_idx, gpu_total, slots, balance_now, greatest(ceiling, balance_now) AS achievable
    FROM ceilings
    JOIN
    (
        SELECT replica, layer_idx, avg(balance) AS balance_now
        FROM gpus
        WHERE span_s = finest_s AND start >= lately AND start <= toDateTime(until_s)
        GROUP BY replica, layer_idx
    ) AS measured_now USING (replica, layer_idx)
)
