"""Progress of long work: on standard error, only if that is a terminal, and gone when the work is done."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Bar:
    set_share: Callable[[float], object]  # of the work that is done

    def track(self, items: Iterable[Item], count: int) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.set_share(done / count)
            yield item


@contextmanager
def progress(description: str) -> Iterator[Bar]:
    """The bar pulses until it is told a share."""
    if not os.isatty(2):
        yield Bar(lambda _: None)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(description, total=None)
        yield Bar(lambda share: bars.update(task, total=1, completed=share))
