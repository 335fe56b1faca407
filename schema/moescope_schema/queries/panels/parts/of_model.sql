model = {model:String} AND experts = shape_experts
