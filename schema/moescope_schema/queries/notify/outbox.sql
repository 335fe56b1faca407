-- What is pending, and the last that arrived of each group that is still open or has just closed.
-- Refusals are left out, so a restart with a corrected address tries again at once.
SELECT
    receiver, id, version, kind, state, attempts, unanswered, last_error, group_labels, alerts,
    created, updated, due
FROM alert_deliveries FINAL
WHERE (receiver, group_key, id) GLOBAL IN
(
    SELECT receiver, group_key, argMax(id, created)
    FROM alert_deliveries FINAL
    WHERE state IN ('pending', 'delivered')
    GROUP BY receiver, group_key, if(state = 'pending', id, '')
    HAVING any(state) = 'pending' OR argMax(kind, created) != 'resolved' OR max(updated) > now() - INTERVAL 1 DAY
)
