    sumForEach(token_counts) AS counts,
    sumForEachIf(token_counts, NOT has_gates) AS ungated,
    CAST(
        sumForEach(arrayMap((count, gate) -> count * reinterpretAsFloat32(gate), token_counts, gate_bits)),
        'Array(Float32)'
    ) AS gates,
    sumForEach(dropped_counts) AS drops
