-- Goes before each script. docs/cache.md describes the keys.

local function now_ms()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function last_until(key, expires_ms)
    if redis.call('PEXPIRETIME', key) < expires_ms then redis.call('PEXPIREAT', key, expires_ms) end
end

-- Redis 7 and Valkey do not know the command.
local function has_vector_sets(scope)
    return type(redis.pcall('VCARD', 'routing_vectors:' .. scope)) == 'number'
end

-- The model and confidence. A decision that has lost any part, as to eviction or DEL, is gone.
local function decision(scope, digest)
    local meta = redis.call('HMGET', 'routing_meta:' .. digest, 'model', 'confidence')
    if meta[1] and redis.call('EXISTS', 'routing:' .. digest) == 1
        and redis.call('ZSCORE', 'routing_index:' .. scope, digest) then
        return meta[1], meta[2]
    end
end

-- The length of the scope's embeddings, if it is not this one.
local function other_length(scope, length)
    local known = redis.call('GET', 'routing_length:' .. scope)
    if known and known ~= length and redis.call('ZCOUNT', 'routing_index:' .. scope, now_ms(), '+inf') > 0 then
        return known
    end
end

local function drop(scope, digest)
    redis.call('DEL', 'routing:' .. digest, 'routing_meta:' .. digest)
    redis.call('ZREM', 'routing_index:' .. scope, digest)
    if redis.call('EXISTS', 'routing_vectors:' .. scope) == 1 then
        redis.call('VREM', 'routing_vectors:' .. scope, digest)
    end
end

local function drop_vectors(scope)
    redis.call('UNLINK', 'routing_vectors:' .. scope, 'routing_length:' .. scope)
end

-- Notes when the scope next has something to sweep.
local function schedule(scope)
    local first = redis.call('ZRANGE', 'routing_index:' .. scope, 0, 0, 'WITHSCORES')
    if first[1] then
        redis.call('ZADD', 'routing_scopes', first[2], scope)
        last_until('routing_scopes', redis.call('PEXPIRETIME', 'routing_index:' .. scope))
    else
        redis.call('ZREM', 'routing_scopes', scope)
        drop_vectors(scope)
    end
end

-- Members of a set cannot expire. This removes up to `steps` that should have, and says if there may be more.
local function sweep(steps)
    local now = '(' .. now_ms()
    for _ = 1, steps do
        local scope = redis.call('ZRANGEBYSCORE', 'routing_scopes', '-inf', now, 'LIMIT', 0, 1)[1]
        if not scope then return false end
        local digest = redis.call('ZRANGEBYSCORE', 'routing_index:' .. scope, '-inf', now, 'LIMIT', 0, 1)[1]
        if digest then drop(scope, digest) end
        schedule(scope)
    end
    return true
end
