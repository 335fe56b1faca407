/* panels/parts/expert_steps */,
/* panels/parts/loads */,
layers AS
(
    SELECT layer_idx, shape_experts AS experts, /* shared/expert_figures */
    FROM loads
    WHERE /* panels/parts/in_range */
    GROUP BY layer_idx
    HAVING arraySum(tokens) > 0
)
