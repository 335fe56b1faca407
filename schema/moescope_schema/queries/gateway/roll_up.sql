INSERT INTO gateway_rollups
    (gateway, start, outcome, model, events, confidence_sum, confidence_tenths, timed_events, duration_sum_ms)
SELECT
    gateway,
    toDateTime(intDiv(toUnixTimestamp(timestamp), 10) * 10, 'UTC') AS start,
    outcome,
    model,
    count(),
    sum(ifNull(confidence, 0)),
    -- The nudge is for Float32, whose 0.9 is a little less.
    countResampleIf(0, 10, 1)(least(9, toUInt8(ifNull(confidence, 0) * 10 + 1e-5)), model != ''),
    count(duration_ms),
    sum(ifNull(duration_ms, 0))
FROM gateway_events FINAL
WHERE gateway = {gateway:String} AND has({starts:Array(UInt32)}, toUnixTimestamp(start))
    AND timestamp >= toDateTime64(arrayMin({starts:Array(UInt32)}), 3)
    AND timestamp < toDateTime64(arrayMax({starts:Array(UInt32)}) + 10, 3)
GROUP BY gateway, start, outcome, model
