-- A similarity lookup: the same query, or else the nearest live one whose cosine is at least `least`.
local scope, digest, length, vector, least = unpack(ARGV)
local vectors = 'routing_vectors:' .. scope
least = tonumber(least)

local EXPLORED = 150  -- nodes of the graph. Redis's default of 100 loses its way among close paraphrases
local MAX_SCANS = 4

-- The answer, or nothing if dead decisions took every place, so that a live one may lie behind them.
local function search(count, ...)
    local found = redis.call('VSIM', vectors, 'FP32', vector, 'WITHSCORES', 'COUNT', count, 'EF', EXPLORED, ...)
    for i = 1, #found, 2 do
        local cosine = 2 * found[i + 1] - 1  -- the score runs from 0 to 1
        if cosine < least then return {'miss'} end
        local model, confidence = decision(scope, found[i])
        if model then return {'similar', model, confidence, tostring(cosine)} end
        redis.pcall('VSETATTR', vectors, found[i], '')  -- so that no scan meets it again
    end
    return #found < 2 * count and {'miss'}
end

local known = other_length(scope, length)
if known then return {'length', known} end
local model, confidence = decision(scope, digest)
if not has_vector_sets(scope) then return {'unsupported', model or false, confidence or false} end
if model then return {'exact', model, confidence} end
if redis.call('GET', 'routing_length:' .. scope) ~= length then return {'miss'} end

local answer = search(3) or search(EXPLORED)  -- a long reply takes as long as the search
for _ = 1, MAX_SCANS do
    answer = answer or search(EXPLORED, 'FILTER', '.expires_ms >= ' .. now_ms(), 'TRUTH')
end
return answer or {'miss'}
