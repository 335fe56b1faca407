"""Brings what a router gives into the one form that is folded: ids and weights, `[tokens, width]`."""

import math
from typing import Any

import torch

from moescope_hooks.counting.run import Picks
from moescope_hooks.counting.totals import CPU, NO_PICK


def plain(values: Any, device: torch.device = CPU) -> Any:
    """A tensor with memory of its own, which a fold can read by its address. None stays None."""
    if values is None or type(values) is torch.Tensor:
        return values
    if not isinstance(values, torch.Tensor):  # a list or a NumPy array
        return torch.as_tensor(values, device=device)
    for unwrap in ("to_local", "wait"):  # a DTensor, and the result of a collective
        if hasattr(values, unwrap):
            return plain(getattr(values.detach(), unwrap)())
    if values._python_dispatch:  # type: ignore[attr-defined]
        raise TypeError(f"a {type(values).__name__} cannot be recorded; pass a plain tensor")
    return values.as_subclass(torch.Tensor)


def as_picks(ids: Any, gates: Any, dropped: Any) -> Picks:
    """Also flattens any batch dimensions."""
    ids = plain(ids)
    tensors = (ids, plain(gates, ids.device), plain(dropped, ids.device))
    return Picks(*(each.flatten(0, -2) if each is not None and each.ndim > 2 else each for each in tensors))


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


def from_expert_choice(token_ids: Any, gates: Any, tokens: int, experts: int) -> Picks:
    """`[experts, capacity]` to a map. Ids out of range get columns of their own, and show as invalid."""
    token_ids, gates, _ = as_picks(token_ids, gates, None)
    shape, device = token_ids.shape, token_ids.device
    if len(shape) != 2 or shape[0] != experts or (gates is not None and gates.shape != shape):
        raise ValueError(f"token_ids and their weights must be [{experts}, capacity], not {list(shape)}")
    rows = max(1, tokens)
    place = torch.arange(shape.numel(), device=device).view(shape)
    expert, is_valid = place // max(1, shape[1]), (token_ids >= 0) & (token_ids < tokens)
    where = (token_ids.long().where(is_valid, place % rows), expert.where(is_valid, experts + place // rows))
    ids = torch.full(
        (rows, experts + math.ceil(shape.numel() / rows)), NO_PICK, dtype=torch.int32, device=device
    )
    ids[where] = expert.where(is_valid, NO_PICK - (token_ids != NO_PICK).long()).int()
    if gates is not None:
        gates = gates.new_zeros(ids.shape).index_put_(where, gates.detach())[:tokens]
    return Picks(ids[:tokens], gates)
