INSERT INTO gateway_models (gateway, model) SELECT {gateway:String}, arrayJoin({models:Array(String)})
