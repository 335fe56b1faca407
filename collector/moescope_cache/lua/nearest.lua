-- A similarity lookup: the same query, or else the nearest live one whose cosine is at least `least`.
local scope, digest, length, vector, least = unpack(ARGV)
local vectors = 'routing_vectors:' .. scope
least = tonumber(least)

local CANDIDATES = 100  -- which is also how widely the graph is explored
local MAX_SCANS = 4

-- The answer, or nothing if dead decisions took every place, so that a live one may lie behind them.
local function search(...)
    local found = redis.call('VSIM', vectors, 'FP32', vector, 'WITHSCORES', 'COUNT', CANDIDATES, ...)
    for i = 1, #found, 2 do
        local cosine = 2 * found[i + 1] - 1  -- the score runs from 0 to 1
        if cosine < least then return {'miss'} end
        local model, confidence = decision(scope, found[i])
        if model then return {'similar', model, confidence, tostring(cosine)} end
        redis.pcall('VSETATTR', vectors, found[i], '')  -- so that no scan meets it again
    end
    return #found < 2 * CANDIDATES and {'miss'}
end

local known = other_length(scope, length)
if known then return {'length', known} end
local model, confidence = decision(scope, digest)
if not has_vector_sets(scope) then return {'unsupported', model or false, confidence or false} end
if model then return {'exact', model, confidence} end
if redis.call('GET', 'routing_length:' .. scope) ~= length then return {'miss'} end

-- EPSILON only shortens the reply. Its scale differs between releases, and this is wide enough for both.
local answer = search('EPSILON', 1.001 - least)
for _ = 1, MAX_SCANS do
    answer = answer or search('FILTER', '.expires_ms >= ' .. now_ms(), 'TRUTH')
end
return answer or {'miss'}
