SELECT 1 FROM expert_rollups WHERE span_s = 3600 AND start < toDateTime({before:UInt32}) LIMIT 1
