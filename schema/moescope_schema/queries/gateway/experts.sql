SELECT model FROM moe_gateway_experts WHERE gateway = {gateway:String} ORDER BY expert_idx LIMIT {limit:UInt16}
