ALTER TABLE layer_loads MODIFY TTL toDateTime(timestamp) + toIntervalDay({raw_days:UInt16});
ALTER TABLE window_reports MODIFY TTL toDateTime(timestamp) + toIntervalDay({raw_days:UInt16});
ALTER TABLE expert_points MODIFY TTL toDateTime(timestamp) + toIntervalDay({raw_days:UInt16});
ALTER TABLE layer_placements MODIFY TTL arrived + toIntervalDay(greatest({rollup_days:UInt16}, 397));
-- The shortest spans outlast the raw data, since a late window's minute is computed again from them.
ALTER TABLE expert_rollups MODIFY TTL start + toIntervalDay(if(span_s = 10, {raw_days:UInt16} + 1, {rollup_days:UInt16}));
ALTER TABLE breakdown_marks MODIFY TTL start + toIntervalDay({raw_days:UInt16} + 1);
ALTER TABLE traffic_rollups MODIFY TTL start + toIntervalDay(if(span_s = 3600, {rollup_days:UInt16}, {raw_days:UInt16} + 1));
ALTER TABLE rank_rollups MODIFY TTL start + toIntervalDay(if(span_s = 3600, {rollup_days:UInt16}, {raw_days:UInt16} + 1));
ALTER TABLE gpu_rollups MODIFY TTL start + toIntervalDay(if(span_s = 3600, {rollup_days:UInt16}, {raw_days:UInt16} + 1));
ALTER TABLE expert_breakdowns MODIFY TTL start + toIntervalDay(if(span_s = 3600, {rollup_days:UInt16}, {raw_days:UInt16} + 1));
ALTER TABLE gateway_events MODIFY TTL toDateTime(timestamp) + toIntervalDay({raw_days:UInt16});
ALTER TABLE gateway_rollups MODIFY TTL start + toIntervalDay({rollup_days:UInt16});
