/* panels/parts/expert_steps */,
/* panels/parts/loads */,
layer_steps AS
(
    SELECT step_of(start) AS at_s, layer_idx, sumForEach(token_counts) AS tokens, arraySum(tokens) AS picks
    FROM loads
    WHERE /* panels/parts/in_steps */
    GROUP BY at_s, layer_idx
    HAVING picks > 0
)
