INSERT INTO gpu_rollups (span_s, model, start, revision, experts, replica, layer_idx, gpu_tokens, balance, is_measured)
WITH 10 AS span_s
SELECT span_s, {model:String}, start, revision, experts, replica, layer_idx, gpu_tokens, /* shared/balance */, is_measured
FROM (/* shared/gpu_loads */)
