transform(area, ['Routing', 'GPUs'], ['drift', 'gpus'], 'health')
