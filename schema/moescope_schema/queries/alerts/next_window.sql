SELECT toUInt32(timestamp) AS end_s
FROM window_reports
WHERE model = {model:String} AND timestamp >= toDateTime({since:UInt32})
    AND (bitShiftRight(stream, 32) = {import_mark:UInt32}) = {imported:Bool}
ORDER BY timestamp
LIMIT 1
