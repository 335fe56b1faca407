traffic AS
(
    SELECT model, start, replica, tenant, request_id, picks
    FROM traffic_rollups FINAL
    WHERE span_s = {span_s:UInt16} AND NOT capture_broken AND /* breakdowns/these_spans */
),
-- There may be any number of tenants and requests, so each span keeps the arrays of its busiest only.
busiest_tenants AS
(
    SELECT model, start, tenant FROM traffic WHERE tenant != ''
    GROUP BY ALL ORDER BY sum(picks) DESC, tenant LIMIT 32 BY model, start
),
busiest_pairs AS
(
    SELECT model, start, tenant, replica FROM traffic WHERE (model, start, tenant) GLOBAL IN busiest_tenants
    GROUP BY ALL ORDER BY sum(picks) DESC, tenant, replica LIMIT 256 BY model, start
),
busiest_requests AS
(
    SELECT model, start, request_id FROM traffic WHERE request_id != ''
    GROUP BY ALL ORDER BY sum(picks) DESC, request_id LIMIT 32 BY model, start
)
