-- The chosen gateway's spans, or every gateway's if the chosen model is none. The range is rounded out to 10 s.
intDiv(greatest({step_s:UInt32}, 1) + 9, 10) * 10 AS step_s,
intDiv({since:UInt32}, 10) * 10 AS first_s,
chosen AS
(
    SELECT * FROM moe_gateway_history
    WHERE (gateway = {model:String} OR splitByChar('/', {model:String})[1] != 'gateway')
        AND start <= toDateTime({until:UInt32})
),
spans AS
(
    SELECT *, toDateTime64(greatest(first_s, intDiv(toUnixTimestamp(start), step_s) * step_s), 3, 'UTC') AS time
    FROM chosen
    WHERE start >= toDateTime(first_s)
)
