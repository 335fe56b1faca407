"""Recording from inside torch.compile, through an operator that it cannot see into.

Nothing is checked or computed while the model is traced, so no mistake can become a compiler error. Compiled
code reuses its buffers, so each layer is folded at once.
"""

from typing import Any

import torch
from torch import Tensor

from moescope_hooks.lifecycle import open_recorders


@torch.library.custom_op("moescope::take", mutates_args=())
def take(
    key: int,
    padding: Tensor | None,
    phase: str,
    call: str,
    layer: int,
    first: Tensor | None,
    second: Tensor | None,
    third: Tensor | None,
    number: int | None,
) -> None:
    if recorder := open_recorders.get(key):
        recorder._add(None, padding, phase, call, layer, first, second, third, number)


take.register_fake(lambda *_: None)
torch.fx.node.has_side_effect(torch.ops.moescope.take.default)  # or it is removed as dead code


def as_input(values: Any) -> Tensor | None:
    return None if values is None else torch.as_tensor(values).detach()
