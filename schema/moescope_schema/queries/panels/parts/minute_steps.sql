60 AS shortest_s,
/* panels/parts/range */
