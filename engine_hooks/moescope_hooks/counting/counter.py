"""What the recorder needs from a device."""

from dataclasses import dataclass, field
from typing import Protocol

import torch

from moescope_hooks.counting.totals import Reading

START, END = 0, 1  # the columns of a clock's stamps


@dataclass(slots=True)
class Run:
    """The choices of consecutive layers, alike in shape, type and device. One fold adds a whole run.

    In the usual step every layer is in one run.
    """

    first_row: int
    ids: list[torch.Tensor] = field(default_factory=list)  # each [tokens, top_k], contiguous
    gates: list[torch.Tensor] = field(default_factory=list)  # likewise, or empty if unknown

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.ids))


class Clock(Protocol):
    """Times the layers of one step."""

    def stamp(self, row: int, edge: int) -> None: ...

    def finish(self) -> torch.Tensor:
        """The stamps, int64 `[layers, 2]` in nanoseconds; 0 where none was taken."""


class Counter(Protocol):
    """The running totals of one device. Only `read` may wait for that device."""

    device: torch.device

    def is_capturing(self) -> bool:
        """Whether work queued now goes into a CUDA graph."""

    def hold(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor as it is kept until the fold."""

    def clock(self) -> Clock | None:
        """A clock for this step, or None if the step is not timed."""

    def fold(self, run: Run, padding: torch.Tensor | None, stamps: torch.Tensor | None) -> None:
        """Adds the run, less the tokens marked in `padding` (bool `[tokens]`)."""

    def read(self, *, drain: bool) -> Reading:
        """A copy of the totals, for the sender's thread. With `drain`, it includes all queued folds."""
