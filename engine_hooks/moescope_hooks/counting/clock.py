"""Times the layers of one step, and their experts if those run one by one."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch

from moescope_hooks.counting.totals import Shape

START, END = 0, 1  # the columns of the stamps


class Timing(NamedTuple):
    stamps: torch.Tensor  # int64 [layers, 2], in nanoseconds; 0 where none was taken
    expert_ns: torch.Tensor | None = None  # int64 [layers, experts]


class Clock(ABC):
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._layer_stamps = self._blank(2 * shape.layers)
        self._expert_stamps: Any = None

    def stamp(self, row: int, expert: int | None, edge: int) -> None:
        if expert is None:
            self._write(self._layer_stamps, 2 * row + edge)
            return
        if not 0 <= expert < self._shape.experts:
            raise ValueError(f"expert {expert} cannot be timed: there are {self._shape.experts}")
        if self._expert_stamps is None:
            self._expert_stamps = self._blank(2 * self._shape.layers * self._shape.experts)
        self._write(self._expert_stamps, 2 * (row * self._shape.experts + int(expert)) + edge)

    def set_span(self, row: int, start_ns: int, end_ns: int) -> None:
        self._layer_stamps[2 * row + START], self._layer_stamps[2 * row + END] = start_ns, end_ns

    def finish(self) -> Timing | None:
        layers = self._as_tensor(self._layer_stamps).view(-1, 2)
        if self._expert_stamps is None:
            return Timing(layers)
        start, end = self._as_tensor(self._expert_stamps).view(len(layers), -1, 2).unbind(-1)
        ran = (start > 0) & (end >= start)
        # A layer with no stamps of its own lasts from its first expert to its last.
        span = torch.stack([start.where(ran, 2**63 - 1).amin(1), (end * ran).amax(1)], dim=1)
        return Timing(layers.where(layers[:, :1] > 0, span), (end - start) * ran)

    @abstractmethod
    def _blank(self, size: int) -> Any: ...

    @abstractmethod
    def _write(self, stamps: Any, index: int) -> None: ...

    @abstractmethod
    def _as_tensor(self, stamps: Any) -> torch.Tensor:
        """The stamps, ready for work that is queued next."""
