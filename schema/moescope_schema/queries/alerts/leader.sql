SELECT collector
FROM evaluator_offers FINAL
WHERE NOT is_withdrawn AND renewed > now64(3) - {lease_s:Float64}
ORDER BY since_ns, collector
LIMIT 1
