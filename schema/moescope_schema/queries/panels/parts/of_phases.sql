(empty({phase:Array(String)}) OR has({phase:Array(String)}, phase))
