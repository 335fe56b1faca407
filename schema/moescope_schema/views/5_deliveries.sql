-- A row for each notification to each receiver, in its latest state.
-- kind: firing, added, eased, repeat or resolved. state: pending, delivered, failed or dropped.
CREATE OR REPLACE VIEW moe_deliveries AS
SELECT
    created AS timestamp,
    receiver,
    kind,
    state,
    attempts,
    last_error,
    updated,
    if(state = 'pending', due, NULL) AS next_attempt,
    group_labels,
    fingerprints,
    id
FROM alert_deliveries FINAL;
