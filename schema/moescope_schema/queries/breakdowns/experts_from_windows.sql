INSERT INTO expert_breakdowns
(
    span_s, model, split, start, replica, tenant, request_id, revision, experts, phase, layer_idx,
    token_counts, dropped_counts, ungated_counts, gate_sum_bits
)
WITH
    /* breakdowns/busiest */,
    sums AS
    (
        SELECT
            model, toStartOfMinute(timestamp) AS start, replica AS its_replica,
            if((model, start, tenant) GLOBAL IN busiest_tenants, tenant, '') AS its_tenant,
            if((model, start, request_id) GLOBAL IN busiest_requests, request_id, '') AS its_request,
            revision, experts, phase, layer_idx,
            sumForEach(token_counts) AS taken,
            sumForEach(dropped_counts) AS dropped,
            sumForEachIf(token_counts, NOT has_gates) AS ungated,
            sumForEach(/* shared/gate_sums */) AS gates
        FROM layer_loads FINAL
        WHERE NOT capture_broken AND /* breakdowns/these_windows */
        GROUP BY ALL
    ),
    kept AS
    (
        SELECT
            model, split, start,
            if(split = 'tenant', '', its_replica) AS replica,
            if(split = 'replica', '', its_tenant) AS tenant,
            if(split = 'request', its_request, '') AS request_id,
            revision, experts, phase, layer_idx,
            taken AS token_counts, dropped AS dropped_counts, ungated AS ungated_counts, gates AS gate_sums
        FROM sums
        ARRAY JOIN arrayFilter(
            (_, is_kept) -> is_kept,
            ['replica', 'tenant', 'replica and tenant', 'request'],
            [true, its_tenant != '', (model, start, its_tenant, its_replica) GLOBAL IN busiest_pairs, its_request != '']
        ) AS split
    )
/* breakdowns/replace_experts */
