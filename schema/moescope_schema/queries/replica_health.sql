SELECT * EXCEPT (reporting, last_seen)
FROM moe_replica_health(since = toDateTime({since:UInt32}), until = toDateTime({until:UInt32}))
WHERE {model:String} IN ('', model)
ORDER BY model, replica
