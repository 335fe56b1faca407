SELECT replica, avg(balance) AS mean_balance
FROM moe_balance(model = {model:String}, since = {since:UInt32}, until = {until:UInt32})
WHERE revision = {revision:String} AND experts = {experts:UInt16}
GROUP BY replica
ORDER BY replica
