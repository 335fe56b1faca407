"""Recording from inside torch.compile, through operators that it cannot see into.

Compiled code reuses its buffers, so each layer is a step of its own, and is folded at once.
"""

import torch
from torch import Tensor

from moescope_hooks.lifecycle import open_recorders


@torch.library.custom_op("moescope::record", mutates_args=())
def record(
    key: int,
    padding: Tensor | None,
    phase: str,
    layer: int,
    ids: Tensor,
    gates: Tensor | None,
    dropped: Tensor | None,
    first_token: int | None,
    is_map: bool,
) -> None:
    if recorder := open_recorders.get(key):
        with recorder.step(padding=padding, phase=phase):
            recorder.record(layer, ids, gates, dropped, first_token=first_token, _is_map=is_map)


@torch.library.custom_op("moescope::record_router", mutates_args=())
def record_router(
    key: int,
    padding: Tensor | None,
    phase: str,
    layer: int,
    probabilities: Tensor | None,
    bias: Tensor | None,
) -> None:
    if recorder := open_recorders.get(key):
        with recorder.step(padding=padding, phase=phase):
            recorder.record_router(layer, probabilities, bias)


def detached(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach()


for operator, name in ((record, "record"), (record_router, "record_router")):
    operator.register_fake(lambda *_: None)
    torch.fx.node.has_side_effect(getattr(torch.ops.moescope, name).default)  # or it is removed as dead code
