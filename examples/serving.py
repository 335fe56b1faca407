"""Mixed batches with tenants and requests, on one of two ranks, with a spare copy of a hot expert."""

import torch

from moescope_hooks import Recorder, Request

SLOTS = [[0, 1, 2, 3, 0, 1]]  # one layer: experts 0 and 1 are on both GPUs

for rank in range(2):
    identity = {"revision": "v7", "replica": "east-1", "rank": rank, "ranks": 2, "gpu_id": rank}
    with Recorder(model="serving", layers=1, experts=4, slots=6, sample_rate=1, **identity) as recorder:
        recorder.set_placement(SLOTS, gpus=2)
        batch = [Request(1, "decode", "acme", f"chat-{rank}"), Request(12, "prefill", "zeta")]
        with recorder.step(requests=batch):  # rows 13 to 15 only fill the batch
            gates, slots = torch.rand(16, 6).softmax(-1).topk(1)
            recorder.record(0, slots, gates)
