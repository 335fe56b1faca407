"""Which expert is in which slot, at the start and after each move of EPLB's."""

from typing import Any

import torch
from sglang.srt.eplb.expert_location import get_global_expert_location_metadata
from sglang.srt.runtime_context import get_exec

from moescope_hooks.adapters.engine import EngineTap


class Placement:
    def __init__(self, experts: Any, layer_ids: list[int], logical_experts: int) -> None:
        self._layer_ids = layer_ids
        self._logical_experts = logical_experts
        self._gpus: int = experts.moe_ep_size
        # Drafts and some models have no such map. Their expert i is in slot i, and spare slots stay empty.
        self._map = get_global_expert_location_metadata() if experts.uses_expert_location else None
        slots: int = experts.num_global_routed_experts
        if self._map is None:
            is_placed = self._gpus > 1 and slots == logical_experts
        else:
            is_placed = self._gpus > 1 or get_exec().moe.ep_dispatch_algorithm is not None
        self.slots = slots if is_placed else None

    def follow(self, tap: EngineTap, *, announce: bool) -> None:
        """Every rank maps its ids through the placement, but one is enough to `announce` it."""
        if self.slots is None:
            return
        tap.recorder.set_placement(self._in_force(), self._gpus, announce=announce)
        if self._map is None:
            return
        update = self._map.update

        def update_and_follow(*args: Any, **kwargs: Any) -> None:
            """It runs after a pass and on its stream, so the pass is still folded under the old map."""
            update(*args, **kwargs)
            with tap.guard():
                tap.recorder.set_placement(self._in_force(), self._gpus, announce=announce)

        self._map.update = update_and_follow

    def _in_force(self) -> Any:
        """`[layers, slots]`, on the host."""
        if self._map is None:
            return torch.arange(self._logical_experts, device="cpu").expand(len(self._layer_ids), -1)
        return self._map.physical_to_logical_map_cpu[self._layer_ids]
