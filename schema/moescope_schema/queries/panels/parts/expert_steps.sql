if(empty({replica:Array(String)}) AND empty({tenant:Array(String)}), 10, 60) AS shortest_s,
/* panels/parts/range */
