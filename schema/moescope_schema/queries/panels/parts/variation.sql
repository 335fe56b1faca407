arrayReduce('stddevPopStable', tokens) / arrayAvg(tokens)
