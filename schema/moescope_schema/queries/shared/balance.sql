arrayAvg(gpu_tokens) / arrayMax(gpu_tokens)
