"""From what SGLang hands to a layer's experts, to slot ids and gate weights."""

from typing import Any

import torch
from sglang.srt.layers.moe.utils import has_per_rank_fused_shared_slots
from torch import Tensor

from moescope_hooks.counting.totals import NO_PICK


def unpack(topk_output: Any) -> tuple[Tensor, Tensor]:
    """Ids and weights, `[tokens, top_k + shared]`."""
    if hasattr(topk_output, "topk_ids"):
        return topk_output.topk_ids, topk_output.topk_weights
    halves = topk_output.packed_topk_ids.view(torch.int16)  # little-endian: a bf16 weight, then its id
    return halves[:, 1::2].int(), halves[:, ::2].view(torch.bfloat16).float()


def routed_top_k(experts: Any) -> int:
    return int(experts.top_k - experts.num_fused_shared_experts)


class PickFormat:
    """How one layer's ids differ from plain slot ids."""

    def __init__(self, experts: Any, has_zero_experts: bool) -> None:
        shared: int = experts.num_fused_shared_experts
        # All-to-all backends number each rank's shared experts right after that rank's routed ones.
        self._gap = shared if has_per_rank_fused_shared_slots(shared) else 0
        self._ids_per_rank: int = experts.num_local_experts
        self._top_k = routed_top_k(experts)
        self._has_zero_experts = has_zero_experts

    def plain(self, ids: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        if ids.shape[1] > self._top_k:  # every token picks the fused shared experts, in the last columns
            ids, gates = ids[:, : self._top_k], gates[:, : self._top_k]
        if self._gap:  # truncating, so that -1 stays
            ids = ids.sub(ids.div(self._ids_per_rank, rounding_mode="trunc"), alpha=self._gap)
        if self._has_zero_experts:  # their picks arrive as expert 0, with weight 0
            ids = ids.masked_fill(gates == 0, NO_PICK)
        return ids, gates
