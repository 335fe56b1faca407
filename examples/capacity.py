"""Experts that are separate modules with a capacity, beside a shared expert. Each is timed on its own."""

import torch
from torch import nn

from moescope_hooks import Recorder

EXPERTS, CAPACITY, WIDTH = 4, 8, 16

router, shared = nn.Linear(WIDTH, EXPERTS), nn.Linear(WIDTH, WIDTH)
experts = [nn.Linear(WIDTH, WIDTH) for _ in range(EXPERTS)]
hidden = torch.randn(40, WIDTH)  # [tokens, width]

with Recorder(model="capacity", layers=1, experts=EXPERTS, shared_experts=1) as recorder, recorder.step():
    gates, ids = router(hidden).softmax(-1).topk(1)  # both [tokens, 1]
    place_in_queue = nn.functional.one_hot(ids[:, 0], EXPERTS).cumsum(0).gather(1, ids)
    dropped = place_in_queue > CAPACITY
    recorder.record(0, ids, gates, dropped)
    output = shared(hidden)
    for index, expert in enumerate(experts):
        taken = ((ids == index) & ~dropped)[:, 0]
        with recorder.timed(0, expert=index):
            output[taken] += gates[taken] * expert(hidden[taken])
