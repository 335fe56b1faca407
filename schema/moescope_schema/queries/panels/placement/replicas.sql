WITH /* panels/placement/parts/outlook */
SELECT
    replica AS served_by, any(gpu_total) AS gpu_number, any(slots) AS slot_number,
    avg(balance_now) AS now, avg(achievable) AS at_best,
    multiIf(
        at_best - now >= 0.05, 'A rebalance may pay: run moescope plan',
        at_best < 0.9, 'Short of spare slots: run moescope sweep',
        'Little to gain'
    ) AS reading
FROM outlook
GROUP BY replica
ORDER BY at_best - now DESC, replica
LIMIT 100
