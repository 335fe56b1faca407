/* panels/parts/steps */,
/* panels/parts/shape */,
/* panels/parts/ranks */,
-- Each rank beside the median of its peers: the ranks of its replica that run the same layers.
rank_steps AS
(
    SELECT
        step_of(start) AS at_s, replica, rank, any(gpu_id) AS gpu, max(ranks.ranks) AS size,
        sum(arraySum(arrayFilter((_, chosen) -> chosen, time_us, is_chosen))) AS total_us,
        sum(arraySum(arrayFilter((_, chosen) -> chosen, timed_steps, is_chosen))) AS timed,
        total_us / timed AS layer_us,
        nullIf(sum(arraySum(tokens)), 0) / sum(arraySum(steps)) AS step_tokens,
        if(count() OVER peers > 1, layer_us / quantileExactInclusive(0.5)(layer_us) OVER peers, NULL) AS time_ratio,
        if(count() OVER peers > 1, step_tokens / quantileExactInclusive(0.5)(step_tokens) OVER peers, NULL) AS token_ratio
    FROM ranks
    WHERE /* panels/parts/in_steps */
    GROUP BY at_s, replica, layers_hash, rank
    HAVING timed > 0
    WINDOW peers AS (PARTITION BY at_s, replica, layers_hash)
)
