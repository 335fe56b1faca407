WITH /* panels/placement/parts/rebalances */
SELECT
    replica AS served_by, rebalanced, moved_slots, under_old, under_new,
    multiIf(
        gain IS NULL, 'No traffic to judge by',
        gain >= 0.01, 'Helped',
        gain <= -0.01, 'Made it worse',
        'No real change'
    ) AS reading
FROM rebalances
ORDER BY rebalanced DESC, replica
LIMIT 100
