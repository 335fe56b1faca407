"""Records a hand-written MoE. Start `moescope serve`, run this, then run `moescope hot`."""

import torch

from moescope_hooks import Recorder

LAYERS, EXPERTS, TOP_K, WIDTH = 4, 8, 2, 16

routers = torch.randn(LAYERS, WIDTH, EXPERTS)
experts = torch.randn(LAYERS, EXPERTS, WIDTH, WIDTH) / WIDTH

with Recorder(model="own-moe", layers=LAYERS, experts=EXPERTS, top_k=TOP_K) as recorder:
    for _ in range(100):
        hidden = torch.randn(32, WIDTH)  # [tokens, width]
        padding = torch.arange(32) >= 30  # the last two rows only fill the batch
        with recorder.step(padding=padding):
            for layer in range(LAYERS):
                gates, ids = (hidden @ routers[layer]).softmax(-1).topk(TOP_K)  # both [tokens, top_k]
                recorder.record(layer, ids, gates)
                with recorder.timed(layer):
                    hidden = hidden + torch.einsum("tw,tkwv,tk->tv", hidden, experts[layer, ids], gates)
