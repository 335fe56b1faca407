"""Where a command's routing comes from: a file, or a range of time in a running collector."""

import io
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moescope_collector.cli.progress import progress
from moescope_collector.durations import moment, seconds

if TYPE_CHECKING:
    from moescope_collector.analysis.spans import Routing
    from moescope_collector.cli.client import CollectorClient
    from moescope_collector.files import Choice

DEFAULT_LAST = "1h"


@dataclass(frozen=True)
class Target:
    """Which collector. Each field holds the shared flag of its name."""

    collector: str | None = None
    config: Path | None = None

    def client(self) -> "CollectorClient":
        from moescope_collector.cli.client import CollectorClient

        return CollectorClient.find(self.collector, self.config)


@dataclass(frozen=True)
class Selection(Target):
    """Which routing: that of the file, or else the collector's."""

    file: Path | None = None
    model: str | None = None
    revision: str | None = None
    phase: str | None = None
    replica: str | None = None
    last: str | None = None
    until: str | None = None
    experts: int | None = None

    @property
    def last_s(self) -> float:
        return seconds(DEFAULT_LAST if self.last is None else self.last, "--last")

    @property
    def until_s(self) -> int | None:
        """None leaves the present to the collector's clock."""
        return None if self.until is None else moment(self.until, "--until")

    def time_range(self) -> tuple[int, int]:
        """In Unix seconds."""
        end_s = int(time.time()) if (until_s := self.until_s) is None else until_s
        return int(max(0, end_s - self.last_s)), end_s

    def in_file(self) -> "Choice":
        from moescope_collector.files import Choice

        last_s = None if self.last is None else self.last_s
        return Choice(self.model, self.revision, self.phase, self.replica, last_s, self.until_s)

    def in_store(self) -> dict[str, Any]:
        """The parameters of the collector's routes, but for the phase."""
        names = {"model": self.model, "revision": self.revision, "replica": self.replica}
        return names | {"since": self.time_range()[0], "until": self.until_s}

    def routing(self, max_spans: int | None = 64) -> "Routing":
        """Neighbouring spans are joined until there are at most `max_spans`.

        None keeps each window of a file, and each 10 seconds of the store. The history has traffic, or
        UserError says why not. A file keeps its all-zero layers and windows; the store has none.
        """
        with progress("Reading"):
            if self.file is not None:
                from moescope_collector.files import read_file

                choice = self.in_file()
                return read_file(self.file, self.experts).routing(choice, max_spans)
            from moescope_collector.cli.client import BYTES

            asked = self.in_store() | {"phase": self.phase, "max_spans": max_spans or 0}
            return _from_npz(self.client().request("GET", "/api/history", params=asked, answer=BYTES).content)


def print_notes(*notes: str) -> None:
    """For the commands whose JSON has no place for what was left out or assumed."""
    for note in notes:
        print(note, file=sys.stderr)


def _from_npz(content: bytes) -> "Routing":
    import numpy as np

    from moescope_collector.analysis.history import History
    from moescope_collector.analysis.spans import Routing

    with np.load(io.BytesIO(content)) as arrays:
        grids = {
            name: arrays[name].astype(np.float64)
            for name in ("counts", "gate_sums", "drops")
            if name in arrays
        }
        history = History(arrays["timestamps"], arrays["layer_ids"], **grids)
        return Routing(
            history, str(arrays["model"]), str(arrays["revision"]), tuple(arrays["notes"].tolist())
        )
