SELECT layer_idx, tokens, share, ratio, gate_score, latency_us, latency_is_measured
FROM moe_layer_load(model = {model:String}, since = {since:UInt32}, until = {until:UInt32})
WHERE revision = {revision:String} AND experts = {experts:UInt16}
ORDER BY layer_idx
