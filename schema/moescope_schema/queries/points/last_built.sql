-- Each of these streams' last window, if it has had one since then.
SELECT stream, toUInt32(max(timestamp)) AS second
FROM window_reports
WHERE model = {model:String} AND stream IN {streams:Array(UInt64)} AND timestamp >= toDateTime({since:UInt32})
GROUP BY stream
