WITH /* panels/placement/parts/rebalances */
SELECT gain AS value
FROM rebalances
ORDER BY rebalanced DESC, replica
LIMIT 1
