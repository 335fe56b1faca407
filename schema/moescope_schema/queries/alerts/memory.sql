SELECT hex(memory) AS memory FROM rule_memories WHERE model = {model:String} ORDER BY saved DESC LIMIT 1
