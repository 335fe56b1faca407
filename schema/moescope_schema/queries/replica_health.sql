SELECT * EXCEPT (reporting, last_seen)
FROM moe_replica_health(since = {since:UInt32}, until = {until:UInt32})
WHERE {model:String} IN ('', model)
ORDER BY model, replica
