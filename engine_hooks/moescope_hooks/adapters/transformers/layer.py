"""What a kind of MoE layer has to say about itself: which calls to watch, and how to read them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

# Ids, gate weights, and optionally the picks lost to capacity. Each is [tokens, top_k].
Picks = tuple[torch.Tensor, ...]


class UnsupportedModelError(ValueError):
    """The model has no MoE layer, or one that cannot be counted exactly."""


@dataclass(frozen=True)
class Probe:
    """One watched method of one module.

    `read` gets the call's positional arguments, keyword arguments and result. It must detach what it
    computes with, or gradient checkpointing would find its second pass different from the first.
    """

    module: nn.Module
    read: Callable[[tuple[Any, ...], dict[str, Any], Any], Picks | None] | None = None
    method: str = "__call__"
    timed: bool = False
    expert: int | None = None  # whose time it is, if not the whole layer's
    is_given_picks: bool = False  # `read` returns the second and third arguments as they are


@dataclass(frozen=True)
class MoeLayer:
    experts: int
    probes: list[Probe]  # at most one per module


def parameter_names(module: nn.Module) -> list[str]:
    """Of the class's `forward`: accelerate and others replace the instance's."""
    return list(inspect.signature(type(module).forward).parameters)[1:]
