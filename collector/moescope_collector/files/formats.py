import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from moescope_collector.analysis.history import History
from moescope_collector.analysis.spans import Routing, joined
from moescope_collector.errors import UserError
from moescope_collector.files.choice import Choice


@dataclass(frozen=True, eq=False)
class Dump:
    history: History
    name: str

    def routing(self, choice: Choice, max_spans: int | None) -> Routing:
        return Routing(joined(self.history, max_spans), choice.model or self.name)


def read_file(path: Path, experts: int | None = None) -> Dump:
    try:
        arrays = json.loads(path.read_bytes()) if path.suffix == ".json" else np.load(path)
        key = next(key for key in ("counts", "logical_count", "request_counts") if key in arrays)
        counts = np.array(arrays[key], np.float64, ndmin=3)
        starts = (
            np.array(arrays["timestamps"], float) if "timestamps" in arrays else np.arange(len(counts)) * 10.0
        )
    except (OSError, ValueError, StopIteration) as error:
        raise UserError(f"Cannot read counts from {path}: {error}") from None
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise UserError(f"{path}: counts must be finite, not negative, and not all zero.")
    return Dump(History(starts, np.arange(counts.shape[1]), counts), path.stem)
