"""Which part of a file is wanted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Choice:
    """None takes all phases, replicas and times, and the file's only model and revision."""

    model: str | None = None
    revision: str | None = None
    phase: str | None = None
    replica: str | None = None
    last_s: float | None = None  # before `until_s`, or else before the file's end
    until_s: float | None = None

    def is_in_range(self, times_s: NDArray[np.float64]) -> NDArray[np.bool_]:
        end_s = times_s.max() if self.until_s is None else self.until_s
        return (times_s <= end_s) & (times_s > end_s - (self.last_s or np.inf))

    @property
    def has_range(self) -> bool:
        return self.last_s is not None or self.until_s is not None

    def nothing_found(self) -> str:
        named = [f"{key} {to!r}" for key in ("revision", "phase", "replica") if (to := getattr(self, key))]
        which = f" with {' and '.join(named)}" if named else ""
        return f"The file has no routing{which}{' in that range of time' if self.has_range else ''}."
