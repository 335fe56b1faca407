"""A file that holds arrays: one model's counts, with no labels but perhaps the phase."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import History
from moescope_collector.analysis.spans import Routing, joined, part
from moescope_collector.errors import UserError
from moescope_collector.files.choice import Choice

WINDOW_S = 10.0  # between windows that have no times


def untimed(spans: int) -> NDArray[np.float64]:
    return np.arange(spans, dtype=np.float64) * WINDOW_S


@dataclass(frozen=True, eq=False)
class Dump:
    history: History  # its grids keep the file's own types, which take less memory
    has_times: bool = False
    phases: NDArray[np.str_] | None = None  # [spans]
    top_k: int = 0  # if known
    model: str = ""
    revision: str = ""
    notes: tuple[str, ...] = ()
    file_name: str = ""

    def models(self) -> list[str]:
        return [self.model]

    def latency_us(self, choice: Choice) -> tuple[None, bool]:
        return None, False

    def routing(self, choice: Choice, max_spans: int | None) -> Routing:
        """A model or revision that the file does not name is taken as a name for it."""
        for key in ("model", "revision"):
            if (own := getattr(self, key)) and getattr(choice, key) not in (None, own):
                raise UserError(f"The file's {key} is {own!r}, not {getattr(choice, key)!r}.")
        if choice.replica is not None:
            raise UserError("The file does not tell replicas apart. Leave out --replica.")
        is_wanted = np.ones(len(self.history), np.bool_)
        if choice.phase is not None:
            if self.phases is None:
                raise UserError("The file does not tell phases apart. Leave out --phase.")
            is_wanted &= self.phases == choice.phase
        if choice.has_range:
            if not self.has_times:
                raise UserError("The file has no times. Leave out --last and --until.")
            is_wanted &= choice.is_in_range(self.history.starts_s)
        history = self.history if is_wanted.all() else part(self.history, is_wanted)
        if not history.counts.any():
            raise UserError(choice.nothing_found())
        model, revision = self.model or choice.model or self.file_name, self.revision or choice.revision or ""
        return Routing(joined(history, max_spans), model, revision, self.notes)
