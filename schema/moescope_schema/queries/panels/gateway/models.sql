WITH /* panels/parts/gateway_spans */
SELECT
    toString(spans.gateway) AS gateway,
    toString(spans.model) AS target,
    toUInt32(any(expert_idx)) AS expert,
    sum(events) AS requests,
    requests / sum(requests) OVER (PARTITION BY spans.gateway) AS share,
    sumIf(events, is_hit) / requests AS cached,
    sum(confidence_sum) / requests AS confidence
FROM spans
LEFT JOIN (SELECT gateway, model, toNullable(expert_idx) AS expert_idx FROM moe_gateway_experts) AS experts
    ON experts.gateway = spans.gateway AND experts.model = spans.model
WHERE spans.model != ''
GROUP BY spans.gateway, spans.model
ORDER BY requests DESC, gateway, target
LIMIT 200
