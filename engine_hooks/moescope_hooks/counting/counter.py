"""What the recorder needs from a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from moescope_hooks.counting.buckets import Batch
from moescope_hooks.counting.clock import Clock, Timing
from moescope_hooks.counting.run import Run, Tokens
from moescope_hooks.counting.totals import Reading, Totals


class Counter(Protocol):
    """The running totals of one device. Only `read` may wait for that device."""

    device: torch.device

    def is_capturing(self) -> bool:
        """Whether work queued now goes into a CUDA graph."""

    def hold(self, tensor: torch.Tensor) -> Any:
        """The tensor as it is kept until the fold."""

    def clock(self) -> Clock | None:
        """A clock for this step, or None if the step is not timed."""

    def announce(self, batch: Batch | None, *, after: Batch | None) -> None:
        """The batch that the next steps run, in place of `after`."""

    def announce_phase(self, bucket: int) -> None:
        """The phase of the next graph replays, which have no batch."""

    def fence(self) -> None:
        """Makes the next reading include all that this thread has queued."""

    def description(self, batch: Batch | None) -> torch.Tensor | None:
        """What a fold queued now reads its tokens' buckets from."""

    def place(self, physical_to_logical: torch.Tensor) -> None:
        """Later folds take the experts of physical ids from this int32 `[layers, slots]`."""

    def fold(self, run: Run, tokens: Tokens, timing: Timing | None) -> None: ...

    def totals(self) -> AbstractContextManager[Totals[torch.Tensor]]:
        """For what few models record, and plain tensor operations add."""

    def read(self, buckets: Callable[[], int], *, drain: bool) -> Reading:
        """A copy of the totals up to that many buckets, for the sender's thread.

        It includes every batch that has been replaced, and with `drain` all queued folds.
        """
