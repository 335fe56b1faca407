-- An exact lookup. `length` is 0 for text.
local scope, digest, length = unpack(ARGV)

local model, confidence = decision(scope, digest)
if model then return {'exact', model, confidence} end
local known = length ~= '0' and other_length(scope, length)
return known and {'length', known} or {'miss'}
