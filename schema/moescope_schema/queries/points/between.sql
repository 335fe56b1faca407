SELECT stream, toUnixTimestamp64Nano(timestamp) AS time_ns, series, layer_idx, expert_idx, quantity, counts_since_ns, value
FROM expert_points FINAL
WHERE stream IN {streams:Array(UInt64)}
    AND timestamp >= toDateTime({since:UInt32}) AND timestamp < toDateTime64({until:UInt32}, 9)
