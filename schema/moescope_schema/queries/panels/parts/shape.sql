-- Of the model's numbers of experts in the range, the newest. The others are left out.
assumeNotNull((
    SELECT argMax((experts, layers, first_seen_s, last_seen_s, shapes), (intDiv(last_seen_s, 300), first_seen_s, experts))
    FROM
    (
        SELECT
            experts, uniqExact(layer_idx) AS layers, count() OVER () AS shapes,
            greatest(toInt64(min(first_seen)), since_s) AS first_seen_s, least(toInt64(max(last_seen)), until_s) AS last_seen_s
        FROM expert_rollups
        WHERE span_s = 3600 AND model = {model:String} AND start >= down(since_s, 3600) AND start <= toDateTime(until_s)
            AND last_seen >= toDateTime(from_s) AND first_seen < toDateTime64(to_s, 3)
        GROUP BY experts
    )
)) AS shape,
shape.1 AS shape_experts,
shape.2 AS shape_layers,
shape.3 AS data_from_s,
shape.4 AS data_to_s,
shape.5 AS shape_count
