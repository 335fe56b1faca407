/* panels/parts/steps */,
/* panels/parts/shape */,
sampled AS
(
    SELECT *
    FROM traffic_rollups FINAL
    WHERE span_s = 60 AND start >= down(since_s, 60) AND start <= toDateTime(until_s) AND /* panels/parts/of_model */
        AND /* panels/parts/of_replicas */ AND /* panels/parts/of_phases */ AND /* panels/parts/of_tenants */
),
assumeNotNull((
    SELECT argMax(request_id, (last_seen, request_id))
    FROM sampled
    WHERE {request:String} = '' AND request_id != '' AND start >= down(greatest(data_to_s - 3600, 0), 60)
)) AS latest_request,
if({request:String} = '', latest_request, {request:String}) AS chosen_request
