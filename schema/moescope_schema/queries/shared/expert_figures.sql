-- Arrays over a layer's `experts`, from rows of rollups. Gate scores and latencies are NaN where unknown.
sumForEach(token_counts) AS tokens,
tokens / arraySum(tokens) AS share,
share * experts AS ratio,
arrayResize(sumForEach(dropped_counts), experts) AS dropped,
arrayMap(
    (weight, picks, ungated) -> weight / (picks - ungated),
    sumForEach(gate_sums), tokens, arrayResize(sumForEach(ungated_counts), experts)
) AS gate_score,
toBool(arraySum(sumForEach(measured_calls)) > 0) AS latency_is_measured,
if(
    latency_is_measured,
    arrayMap((time_us, calls) -> time_us / calls, sumForEach(measured_us), sumForEach(measured_calls)),
    sumForEach(estimated_us) / sum(timed_steps)
) AS latency_us
