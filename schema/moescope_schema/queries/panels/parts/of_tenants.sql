(empty({tenant:Array(String)}) OR has({tenant:Array(String)}, tenant))
