    sumForEach(token_counts) AS counts,
    sumForEach(ungated_counts) AS ungated,
    CAST(sumForEach(gate_sums), 'Array(Float32)') AS gates,
    sumForEach(dropped_counts) AS drops
