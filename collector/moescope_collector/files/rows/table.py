"""The columns of `moe_expert_trace`, as a file holds them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from moescope_collector.errors import UserError
from moescope_collector.files.checks import Place

MAX_ROWS = 2**25
REQUIRED = ("layer_idx", "expert_idx", "token_count")
LABELS = ("model", "revision", "replica", "role", "phase", "tenant", "request_id")
WHOLE_NUMBERS = (*REQUIRED, "dropped_count", "gpu_id", "rank", "experts")
FRACTIONS = ("gate_score", "latency_us")
SWITCHES = ("latency_is_measured", "capture_broken")
COLUMNS = (*WHOLE_NUMBERS, *FRACTIONS, *SWITCHES, *LABELS, "timestamp")
OTHER_NAMES = {
    "layer": "layer_idx",
    "layer_id": "layer_idx",
    "expert": "expert_idx",
    "expert_id": "expert_idx",
    "tokens": "token_count",
    "count": "token_count",
}


@dataclass(frozen=True)
class Table:
    columns: dict[str, pa.Array]  # each is text, or has the type that the file gives it
    row_name: Callable[[int], str]  # as the user would find it: "line 7"
    has_comma_separators: bool = False

    def place(self, column: str) -> Place:
        return lambda row: f"{column} in {self.row_name(row)}"


def find_columns(headings: Iterable[str]) -> dict[str, int]:
    """The position of each column that we know, whatever its case and spacing."""
    known = {_letters(name): name for name in COLUMNS}
    spelt = [_letters(heading) for heading in headings]
    found: dict[str, int] = {}
    for position, letters in enumerate(spelt):
        if (name := known.get(letters)) and found.setdefault(name, position) != position:
            raise UserError(f"it has two columns named {name}.")
    for other, name in OTHER_NAMES.items():
        if name not in found and spelt.count(_letters(other)) == 1:
            found[name] = spelt.index(_letters(other))
    return found


def check_columns(found: dict[str, int]) -> None:
    if missing := [name for name in REQUIRED if name not in found]:
        raise UserError(f"it has no column named {' or '.join(missing)}. It needs {', '.join(REQUIRED)}.")


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"it has over {MAX_ROWS:,} rows. Split it by time.")


def _letters(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", heading.lower())
