"""Made-up routing, with hot experts at several times the mean."""

import numpy as np


def skewed_shares(layers, experts, seed=0):
    """`[layers, experts]`, each row summing to 1. Some layers are nearly even, and some far from it."""
    random = np.random.default_rng(seed)
    weights = random.gamma(random.uniform(1.5, 8, (layers, 1)), size=(layers, experts))
    return weights / weights.sum(axis=1, keepdims=True)


def router_choices(shares, top_k, tokens, seed=0, device="cpu"):
    """Ids and gate weights, each a list of `[tokens, top_k]` with a tensor for each layer."""
    import torch  # which most benchmarks do without

    torch.manual_seed(seed)
    layers = torch.from_numpy(shares).float()
    ids = [torch.multinomial(layer.expand(min(tokens, 2048), -1), top_k) for layer in layers]
    ids = [each[torch.randperm(tokens) % len(each)].to(device) for each in ids]  # drawing all takes long
    return ids, [torch.rand(tokens, top_k, device=device).softmax(-1) for _ in ids]
