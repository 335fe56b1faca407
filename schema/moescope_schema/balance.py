"""How evenly load is spread: 1 is even, and 1/n means that one of n does all the work."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def balance(loads: NDArray[Any]) -> float | None:
    """Mean over maximum of each layer of `[layers, GPUs or experts]`, then averaged. None with no load.

    Each layer waits for its own busiest GPU, so summing the layers first would hide imbalance.
    """
    busy = loads[loads.any(axis=1)]
    return float((busy.mean(axis=1) / busy.max(axis=1)).mean()) if len(busy) else None


def gpu_loads(slot_loads: NDArray[Any], gpus: int) -> NDArray[Any]:
    """`[layers, gpus]` from `[layers, slots]`, whose slots are grouped by GPU."""
    layers, slots = slot_loads.shape
    return np.asarray(slot_loads.reshape(layers, gpus, slots // gpus).sum(axis=2))


def even_slot_loads(expert_loads: NDArray[Any], physical_to_logical: NDArray[Any]) -> NDArray[np.float64]:
    """An estimate of `[layers, slots]` from `[layers, experts]`: an expert's replicas share it evenly.

    An empty slot is -1.
    """
    layer = np.arange(len(expert_loads))[:, None]
    is_filled = physical_to_logical >= 0
    replicas = np.zeros(expert_loads.shape)  # [layers, experts]
    np.add.at(replicas, (layer, physical_to_logical), is_filled)
    return np.asarray((expert_loads / np.maximum(replicas, 1))[layer, physical_to_logical] * is_filled)
