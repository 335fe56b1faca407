-- One step of removing a scope's decisions: those for `model`, or all if it is empty.
local scope, model, cursor = unpack(ARGV)
local index, vectors = 'routing_index:' .. scope, 'routing_vectors:' .. scope

if model == '' and cursor == '0' then drop_vectors(scope) end
local has_vectors = redis.call('EXISTS', vectors) == 1
local page, removed = redis.call('ZSCAN', index, cursor, 'COUNT', 200), 0
for i = 1, #page[2], 2 do
    local digest = page[2][i]
    local chosen = redis.call('HGET', 'routing_meta:' .. digest, 'model')
    if model == '' or chosen == model then
        removed = removed + (chosen and 1 or 0)
        if has_vectors then
            -- Unlinking a vector is slow, so it is marked as expired and left to the sweeps.
            redis.call('DEL', 'routing:' .. digest, 'routing_meta:' .. digest)
            redis.call('VSETATTR', vectors, digest, '')
            redis.call('ZADD', index, 0, digest)
        else
            drop(scope, digest)
        end
    end
end
schedule(scope)
return {page[1], removed}
