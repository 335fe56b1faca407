/* panels/parts/expert_steps */,
/* panels/parts/loads */,
layers AS
(
    SELECT layer_idx, shape_experts AS experts, /* shared/expert_figures */
    FROM loads
    WHERE covers(span_s, start, from_s, to_s)
    GROUP BY layer_idx
    HAVING arraySum(tokens) > 0
)
