-- The requests that went to each model in each of these spans, which are numbered from 1970.
SELECT
    intDiv(toUnixTimestamp(timestamp), {span_s:UInt16}) AS span,
    model,
    count() AS requests,
    sum(ifNull(confidence, 0)) AS confidence_sum
FROM gateway_events FINAL
WHERE gateway = {gateway:String} AND model != '' AND has({spans:Array(UInt32)}, span)
    AND timestamp >= toDateTime64(arrayMin({spans:Array(UInt32)}) * {span_s:UInt16}, 3)
    AND timestamp < toDateTime64((arrayMax({spans:Array(UInt32)}) + 1) * {span_s:UInt16}, 3)
GROUP BY span, model
ORDER BY span
