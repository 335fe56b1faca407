-- The first import of this data that still counts: a whole one while rollups hold it, and an interrupted one
-- while its windows can be sent again. An empty name stands for any.
SELECT digest, model, shift_s, first_s, last_s, toBool(is_complete) AS is_stored
FROM imports FINAL
WHERE digest = {digest:String} AND {model:String} IN ('', model)
    AND if(is_complete, last_s >= {rollups_since:UInt32}, first_s >= {raw_since:UInt32})
ORDER BY claimed
LIMIT 1
