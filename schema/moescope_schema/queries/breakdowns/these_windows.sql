model IN {models:Array(String)} AND toStartOfInterval(timestamp, toIntervalSecond({span_s:UInt16})) IN {starts:Array(DateTime('UTC'))}
