INSERT INTO expert_breakdowns
(
    span_s, model, split, start, replica, tenant, request_id, revision, experts, phase, layer_idx,
    token_counts, dropped_counts, ungated_counts, gate_sum_bits
)
WITH
    /* breakdowns/busiest */,
    minutes AS
    (
        SELECT *, toStartOfHour(start) AS hour
        FROM expert_breakdowns FINAL
        WHERE span_s = {from_span_s:UInt16} AND split != 'request' AND /* breakdowns/these_spans */
    ),
    kept AS
    (
        SELECT
            model, toString(minutes.split) AS split, hour AS start, replica, tenant, request_id,
            revision, experts, phase, layer_idx, token_counts, dropped_counts, ungated_counts,
            /* breakdowns/gate_sums */ AS gate_sums
        FROM minutes
        WHERE split = 'replica'
            OR (split = 'tenant' AND (model, hour, tenant) GLOBAL IN busiest_tenants)
            OR (split = 'replica and tenant' AND (model, hour, tenant, replica) GLOBAL IN busiest_pairs)
    )
/* breakdowns/replace_experts */
