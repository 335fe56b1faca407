-- The requests that went to each model in each of these spans.
SELECT toUnixTimestamp(start) AS start_s, model, sum(events) AS requests, sum(confidence_sum) AS confidences
FROM gateway_rollups FINAL
WHERE gateway = {gateway:String} AND model != '' AND has({starts:Array(UInt32)}, start_s)
    AND start >= toDateTime(arrayMin({starts:Array(UInt32)}))
GROUP BY start, model
ORDER BY start
