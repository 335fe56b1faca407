-- Whether anything but an import reported for this model in the range.
SELECT 1
FROM window_reports
WHERE model = {model:String} AND bitShiftRight(stream, 32) != {import_mark:UInt32}
    AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32}, 3)
LIMIT 1
