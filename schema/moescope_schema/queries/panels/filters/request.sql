-- The latest hundred.
WITH /* panels/parts/steps */, /* panels/parts/shape */
SELECT request_id AS value, value AS label
FROM traffic_rollups
WHERE /* panels/parts/of_model */ AND span_s = 60 AND request_id != ''
    AND start >= down(greatest(since_s, data_to_s - 3600), 60) AND start <= toDateTime(until_s)
GROUP BY request_id
ORDER BY max(last_seen) DESC, request_id DESC
LIMIT 100
