"""A vision MoE whose tokens are patches. In layer 0 the experts choose; layer 1 routes by a dense map."""

import torch

from moescope_hooks import Recorder

EXPERTS, CAPACITY = 4, 8

images = torch.rand(2, 3, 32, 32)
patches = torch.nn.functional.unfold(images, 8, stride=8).transpose(1, 2)  # [images, 16 patches, pixels]
scores = (patches @ torch.randn(3 * 8 * 8, EXPERTS)).softmax(-1)  # [images, patches, experts]

with Recorder(model="patches", layers=2, experts=EXPERTS) as recorder, recorder.step():
    gates, chosen = scores.flatten(0, 1).T.topk(CAPACITY)  # both [experts, capacity]
    recorder.record_expert_choice(0, chosen, gates, tokens=2 * 16)
    recorder.record_map(1, scores > 0.2, scores)
