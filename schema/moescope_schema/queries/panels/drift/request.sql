WITH /* panels/parts/request */
SELECT
    request_id AS request, toString(tenant) AS sender, toString(replica) AS served_by, toString(phase) AS stage,
    round(sum((picks + dropped_picks) / nullIf(top_k, 0)) / shape_layers) AS tokens, max(last_seen) AS seen
FROM sampled
WHERE request_id = chosen_request AND chosen_request != ''
GROUP BY request_id, tenant, replica, phase
ORDER BY seen, stage DESC
LIMIT 20
