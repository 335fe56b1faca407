-- Each of `models` has its own range. The index can use only the range that holds them all.
span_s = 10 AND model IN {models:Array(String)}
    AND start >= toDateTime({since:UInt32}, 'UTC') AND start < toDateTime({until:UInt32}, 'UTC')
    AND start >= {sinces:Array(UInt32)}[indexOf({models:Array(String)}, model)]
    AND start < {untils:Array(UInt32)}[indexOf({models:Array(String)}, model)]
