WITH /* panels/parts/steps */, /* panels/parts/drift */
SELECT max(latest) AS value
FROM
(
    SELECT toFloat64(argMax(ratio, timestamp)) AS latest
    FROM drift
    WHERE timestamp >= toDateTime(least(until_s, now_s) - 300) AND isFinite(ratio)
    GROUP BY phase
)
HAVING count() > 0
