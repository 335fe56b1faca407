-- One row for each replica that reported in the range: what a reader must know before trusting its counts.
SELECT
    model AS name,
    replica,
    argMax(ranks, timestamp) AS ranks_expected,
    uniqExact(rank) AS ranks_reporting,
    max(arraySum(layers.capture_broken)) AS broken_layers,
    argMaxIf(problem, timestamp, problem != '') AS last_problem,
    max(lost_picks) AS most_lost_picks
FROM window_reports
WHERE timestamp > fromUnixTimestamp64Milli({since_ms:Int64})
GROUP BY model, replica
ORDER BY name, replica
