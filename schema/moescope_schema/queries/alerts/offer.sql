INSERT INTO evaluator_offers (collector, since_ns, is_withdrawn, renewed)
SELECT {collector:String}, {since_ns:UInt64}, {is_withdrawn:Bool}, now64(3)
