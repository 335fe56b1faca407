WITH /* panels/parts/gateway_spans */,
requests AS (SELECT time, model, sum(events) AS routed FROM spans WHERE model != '' GROUP BY time, model),
totals AS (SELECT time, sum(routed) AS total FROM requests GROUP BY time)
-- A model that got nothing in a step has a share of 0 there, not a gap.
SELECT totals.time AS time, toString(models.model) AS series, routed / total AS value
FROM totals
CROSS JOIN (SELECT model FROM requests GROUP BY model ORDER BY sum(routed) DESC, model LIMIT 30) AS models
LEFT JOIN requests ON requests.time = totals.time AND requests.model = models.model
ORDER BY time, series
