"""What only some models record. Plain tensor operations add it, on any device and with no wait."""

from typing import NamedTuple

import torch

from moescope_hooks.counting import totals as layout
from moescope_hooks.counting.totals import GATE_LIMIT, GATE_SCALE, Shape, Totals


class RouterSums(NamedTuple):
    row: int
    tokens: torch.Tensor | None  # how many tokens are in `probabilities`
    probabilities: torch.Tensor | None  # [experts], summed, in fixed point
    bias: torch.Tensor | None  # [experts], in fixed point


def sum_router(
    shape: Shape,
    row: int,
    probabilities: torch.Tensor | None,  # [tokens, experts]
    is_real: torch.Tensor | None,  # [tokens]
    bias: torch.Tensor | None,  # [experts]
) -> RouterSums:
    for name, tensor, dimensions in (("probabilities", probabilities, 2), ("bias", bias, 1)):
        if tensor is not None and (tensor.ndim, tensor.shape[-1]) != (dimensions, shape.experts):
            raise ValueError(f"{name} is {list(tensor.shape)}, but there are {shape.experts} experts")
    tokens = sums = None
    if probabilities is not None and is_real is not None:
        is_sound = is_real & (probabilities.float().abs() < GATE_LIMIT).all(dim=1)
        tokens = is_sound.sum()
        sums = _fixed_point(probabilities.where(is_sound[:, None], 0).sum(dim=0, dtype=torch.float32))
    return RouterSums(row, tokens, sums, None if bias is None else _fixed_point(bias.detach()))


def add_router(totals: Totals[torch.Tensor], sums: RouterSums) -> None:
    stats, extras = totals.stats[sums.row], totals.extras[sums.row]
    if sums.tokens is not None and sums.probabilities is not None:
        extras[layout.PROBABILITY_SUM].add_(sums.probabilities)
        stats[layout.PROBABILITY_TOKENS].add_(sums.tokens)
    if sums.bias is not None:
        extras[layout.BIAS].copy_(sums.bias)
        stats[layout.BIAS_STEPS].add_(1)


def add_expert_times(
    totals: Totals[torch.Tensor], rows: slice, expert_ns: torch.Tensor, is_real: torch.Tensor
) -> None:
    totals.extras[rows, layout.EXPERT_TIME_NS].add_(expert_ns[rows] * is_real.any())


def _fixed_point(values: torch.Tensor) -> torch.Tensor:
    """Kept within what int64 holds: a bias of minus infinity is a way to mask an expert."""
    return (values.double().nan_to_num(0).clamp(-(2**32), 2**32) * GATE_SCALE).round().long()
