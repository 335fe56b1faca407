SELECT replica, avg(balance) AS mean_balance
FROM moe_balance_history(span_s = 10)
WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
    AND start >= toDateTime(intDiv({since:UInt32}, 10) * 10) AND start <= toDateTime({until:UInt32})
GROUP BY replica
ORDER BY replica
