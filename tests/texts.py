"""Routing of made-up kinds of text. As in real traffic, the tokens of one request go to the same experts."""

import numpy as np


class Texts:
    def __init__(self, layers=12, experts=32, seed=0):
        self.random = random = np.random.default_rng(seed)
        shape = (layers, experts)
        common = random.normal(0, 0.5, shape)
        self._pools, self.kinds = {}, {}
        for kind, apart in {"prose": 0.45, "code": 0.45, "other": 0.45, "repeated": 2}.items():
            weights = np.exp(common + random.normal(0, apart, shape) + random.normal(0, 0.25, (200, *shape)))
            picks = 8 * random.integers(32, 224, (200, 1))
            pool = random.multinomial(picks, weights / weights.sum(axis=2, keepdims=True)).astype(float)
            self._pools[kind], self.kinds[kind] = pool, pool.sum(axis=0) / pool.sum(axis=(0, 2))[:, None]

    def window(self, requests, **mix):
        """`[layers, experts]`. `mix` gives each kind's part of the requests."""
        drawn = zip(mix, self.random.multinomial(requests, list(mix.values())), strict=True)
        return sum(
            self._pools[kind][self.random.integers(200, size=size)].sum(axis=0) for kind, size in drawn
        )

    def windows(self, count, requests=100, **mix):
        return (self.window(requests, **mix) for _ in range(count))
