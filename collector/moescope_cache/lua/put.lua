#!lua
-- Stores a decision. With the line above, a Redis that is full refuses the whole script, not its second half.
local scope, digest, length, vector, model, confidence, ttl_ms, max_decisions = unpack(ARGV)
local index, vectors, lengths = 'routing_index:' .. scope, 'routing_vectors:' .. scope, 'routing_length:' .. scope

local CHORES = 4  -- more than the one decision that a write adds, and few enough to be quick

local known = length ~= '0' and other_length(scope, length)
if known then return {'length', known} end

sweep(CHORES)
if redis.call('EXISTS', index) == 0 or (length ~= '0' and redis.call('GET', lengths) ~= length) then
    drop_vectors(scope)  -- none of them is live
end
local is_new = not redis.call('ZSCORE', index, digest)
local excess = redis.call('ZCARD', index) + 1 - max_decisions
if is_new and excess > 0 then
    for _, soonest in ipairs(redis.call('ZRANGE', index, 0, math.min(excess, CHORES) - 1)) do
        drop(scope, soonest)
    end
end

local now = now_ms()
local expires_ms = now + ttl_ms
if length ~= '0' then
    if has_vector_sets(scope) then
        -- Replacing a vector with itself would only unlink and link it.
        local attributes = '{"expires_ms":' .. expires_ms .. '}'
        if redis.call('VSETATTR', vectors, digest, attributes) ~= 1 then
            -- With Redis's default M and EF, a large group of paraphrases becomes an island that traps searches.
            redis.call('VADD', vectors, 'FP32', vector, digest, 'NOQUANT', 'M', 32, 'EF', 400, 'SETATTR', attributes)
        end
    end
    redis.call('SET', lengths, length, 'KEEPTTL')
end
redis.call('ZADD', index, expires_ms, digest)
redis.call('SET', 'routing:' .. digest, model, 'PXAT', expires_ms)
local meta, chosen_at = 'routing_meta:' .. digest, string.format('%.3f', now / 1000)
redis.call('HSET', meta, 'model', model, 'confidence', confidence, 'chosen_at', chosen_at)
for _, key in ipairs(length ~= '0' and {index, vectors, lengths} or {index}) do
    last_until(key, expires_ms)
end
redis.call('PEXPIREAT', meta, expires_ms)
schedule(scope)
return {'stored'}
