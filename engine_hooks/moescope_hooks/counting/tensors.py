"""Brings what a router gives into the one form that is folded: ids and weights, `[tokens, width]`."""

from typing import Any

import torch

from moescope_hooks.counting.run import Picks
from moescope_hooks.counting.totals import NO_PICK


def as_picks(ids: Any, gates: Any, dropped: Any) -> Picks:
    """From lists, NumPy arrays, and tensors with a batch dimension."""
    device = ids.device if isinstance(ids, torch.Tensor) else torch.device("cpu")

    def as_rows(values: Any) -> Any:
        if values is None:
            return None
        tensor = values if isinstance(values, torch.Tensor) else torch.as_tensor(values, device=device)
        return tensor.flatten(0, -2) if tensor.ndim > 2 else tensor

    return Picks(as_rows(ids), as_rows(gates), as_rows(dropped))


def check_picks(picks: Picks, top_k: int | None, shared_experts: int) -> None:
    ids, gates, dropped = picks
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"expert_ids must be integers, not {ids.dtype}")
    if ids.ndim != 2 or not ids.shape[1] or (top_k and not 0 <= ids.shape[1] - top_k <= shared_experts):
        raise ValueError(f"expert_ids must be [tokens, {top_k or 'top_k'}], not {list(ids.shape)}")
    for name, tensor in (("gate_weights", gates), ("dropped", dropped)):
        if tensor is not None and (tensor.shape, tensor.device) != (ids.shape, ids.device):
            raise ValueError(
                f"{name} is {list(tensor.shape)} on {tensor.device}, "
                f"but the picks are {list(ids.shape)} on {ids.device}"
            )
    if dropped is not None and dropped.dtype != torch.bool:
        raise TypeError(f"dropped must be bool, not {dropped.dtype}")


def from_map(routing_map: Any, gates: Any, dropped: Any, experts: int) -> Picks:
    """All are `[tokens, experts]`. A dropped pick need not be in the map."""
    routing_map, gates, dropped = as_picks(routing_map, gates, dropped)
    if routing_map.ndim != 2 or routing_map.shape[1] != experts:
        raise ValueError(f"routing_map must be [tokens, {experts}], not {list(routing_map.shape)}")
    chosen = routing_map.bool() if dropped is None else routing_map.bool() | dropped
    expert = torch.arange(experts, dtype=torch.int32, device=chosen.device)
    return Picks(expert.where(chosen, NO_PICK), gates, dropped)


def from_expert_choice(
    token_ids: torch.Tensor, gates: torch.Tensor | None, tokens: int, experts: int
) -> Picks:
    """`[experts, capacity]` to a map, with one more column that shows ids out of range as invalid."""
    if (
        token_ids.ndim != 2
        or len(token_ids) != experts
        or (gates is not None and gates.shape != token_ids.shape)
    ):
        raise ValueError(
            f"token_ids and their weights must be [{experts}, capacity], not {list(token_ids.shape)}"
        )
    expert = torch.arange(experts, device=token_ids.device)[:, None].expand_as(token_ids)
    is_valid = (token_ids >= 0) & (token_ids < tokens)
    where = (token_ids.long() % max(1, tokens), expert.where(is_valid, experts))
    ids = torch.full((tokens, experts + 1), NO_PICK, dtype=torch.int32, device=token_ids.device)
    ids[where] = expert.where(is_valid, NO_PICK - 1).int()
    return Picks(ids, None if gates is None else gates.new_zeros(ids.shape).index_put_(where, gates.detach()))
