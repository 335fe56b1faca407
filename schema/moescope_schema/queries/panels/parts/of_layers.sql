(empty({layer:Array(String)}) OR has(arrayMap(text -> toInt32OrDefault(text, toInt32(-1)), {layer:Array(String)}), layer_idx))
