-- The earliest of these streams' last windows since then. A stream with none counts as 0.
SELECT if(count() < length({streams:Array(UInt64)}), 0, min(second)) AS earliest
FROM
(
    SELECT toUInt32(max(timestamp)) AS second
    FROM window_reports
    WHERE model = {model:String} AND stream IN {streams:Array(UInt64)} AND timestamp >= toDateTime({since:UInt32})
    GROUP BY stream
)
