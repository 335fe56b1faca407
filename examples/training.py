"""Training with a selection bias and activation checkpointing. `moe_router_stats` shows the balance loss."""

import torch
from torch.utils.checkpoint import checkpoint

from moescope_hooks import Recorder

EXPERTS, TOP_K, WIDTH = 8, 2, 16

router, bias = torch.nn.Linear(WIDTH, EXPERTS), torch.zeros(EXPERTS)
optimizer = torch.optim.SGD(router.parameters(), lr=0.1)


def route(hidden):  # runs again in the backward pass, and counts once
    probabilities = router(hidden).softmax(-1)  # [tokens, experts]
    ids = (probabilities + bias).topk(TOP_K).indices  # the bias steers the choice, not the weight
    gates = probabilities.gather(1, ids)
    recorder.record(0, ids, gates)
    recorder.record_router(0, probabilities, bias)
    return gates.square(), ids


with Recorder(model="training", layers=1, experts=EXPERTS, top_k=TOP_K) as recorder:
    for _ in range(20):
        with recorder.step():
            output, ids = checkpoint(route, torch.randn(64, WIDTH), use_reentrant=False)
        output.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        bias -= 0.01 * (ids.flatten().bincount(minlength=EXPERTS) - ids.numel() / EXPERTS).sign()
