WITH /* panels/parts/steps */, /* panels/parts/health */
SELECT
    toString(replica) AS served_by, status, if(trouble = '' AND is_closed, 'Closed', trouble) AS finding, ranks_heard, ranks_expected,
    arrayStringConcat(arraySlice(arrayExcept(range(toUInt32(least(ranks_expected, 65536))), if(is_silent, [], reporting)), 1, 16), ', ') AS missing,
    broken_layers, lost_picks, last_seen
FROM health
ORDER BY indexOf(['critical', 'warning', 'ok', 'info'], status), length(replica), replica
LIMIT 200
