"""The tenant and request id that the user gives each row of a batch."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from moescope_hooks.counting.buckets import Request
from moescope_hooks.recorder import Recorder

_by_key: weakref.WeakValueDictionary[int, "RowLabels"] = weakref.WeakValueDictionary()


class RowLabels:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # `rows`: a (tenant, id) for each. `in_use`: all that compiled code may see, or each batch recompiles.
        self._thread = threading.local()
        self._key = id(self)
        _by_key[self._key] = self

    @property
    def in_use(self) -> bool:
        return getattr(self._thread, "in_use", False)

    @contextmanager
    def applied(self, tenants: Sequence[str] | None, ids: Sequence[str] | None) -> Iterator[None]:
        outer = getattr(self._thread, "rows", [])
        self._thread.rows, self._thread.in_use = _paired(tenants, ids), True
        try:
            yield
        finally:
            self._thread.rows, self._thread.in_use = outer, bool(outer)
            self._recorder.describe(None)

    def describe(self, tokens: torch.Tensor, phase: str) -> None:
        """Tells the recorder whose the next pass's `tokens`, `[batch, sequence, ...]`, are."""
        if not self.in_use:
            return
        rows, (batch, length) = self._thread.rows, tokens.shape[:2]
        copies, left_over = divmod(batch, len(rows))  # the beams or samples of a row follow one another
        if left_over:
            self._recorder.warn("requests() names more or fewer rows than a batch has, so it went unlabelled")
            self._recorder.describe(None)
        else:
            self._recorder.describe([Request(copies * length, phase, *row) for row in rows])

    def describe_when_run(self, padding: torch.Tensor, phase: str) -> torch.Tensor:
        """For compiled code. Returns `padding`, and whatever uses that result runs after the description."""
        result: torch.Tensor = _describe(self._key, padding, phase)
        return result


def _paired(tenants: Sequence[str] | None, ids: Sequence[str] | None) -> list[tuple[str, str]]:
    for name, labels in {"tenants": tenants, "ids": ids}.items():
        if labels is not None and (isinstance(labels, str) or not all(isinstance(x, str) for x in labels)):
            raise TypeError(f"{name} must be a list with a string for each row of the batch, not {labels!r}")
    sizes = {len(labels) for labels in (tenants, ids) if labels is not None}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError("requests() needs tenants, ids or both, with one entry for each row of the batch")
    blanks = [""] * sizes.pop()
    return list(zip(blanks if tenants is None else tenants, blanks if ids is None else ids, strict=True))


# The tag keeps it out of CUDA graphs, whose replays would not run it.
@torch.library.custom_op("moescope::describe", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _describe(key: int, padding: torch.Tensor, phase: str) -> torch.Tensor:
    if labels := _by_key.get(key):
        labels.describe(padding, phase)
    return padding.clone(memory_format=torch.contiguous_format)


_describe.register_fake(lambda _, padding, __: padding.new_empty(padding.shape))
