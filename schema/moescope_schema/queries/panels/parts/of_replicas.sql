(empty({replica:Array(String)}) OR has({replica:Array(String)}, replica))
