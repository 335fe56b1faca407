"""Where a command's routing comes from: a file, or a range of time in a running collector."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from moescope_collector.cli.options import collector, seconds, time_range

if TYPE_CHECKING:
    from moescope_collector.analysis.history import History
    from moescope_collector.analysis.spans import Routing
    from moescope_collector.files import Choice

DEFAULT_LAST = "1h"
FORMATS = "SGLang's .pt or .json, .npy, .npz, CSV or Parquet"

File = Annotated[
    Path | None, typer.Argument(help=f"{FORMATS}. Without one, the collector's data.", show_default=False)
]
Experts = Annotated[
    int | None, typer.Option(min=1, help="Experts per layer, for a file that does not say, as one of ids.")
]
LastOrAll = Annotated[
    str | None,
    typer.Option(
        help=f"How far to look back, such as 90s, 15m or 2d. [default: {DEFAULT_LAST}; all of a file]"
    ),
]


def load_history(*arguments: Any, **options: Any) -> "History":
    """As `load_routing`, without the names. Its notes go to standard error."""
    routing = load_routing(*arguments, **options)
    for note in routing.notes:
        print(note, file=sys.stderr)
    return routing.history


def load_routing(
    file: Path | None,
    model: str | None = None,
    revision: str | None = None,
    phase: str | None = None,
    last: str | None = None,
    until: str | None = None,
    replica: str | None = None,
    *,
    experts: int | None = None,
    max_spans: int | None = 64,
) -> "Routing":
    """The arguments are the flags `File`, `Model`, `Revision`, `Phase`, `LastOrAll`, `Until` and `Experts`.

    Neighbouring spans are joined until there are at most `max_spans`. None keeps each window of a file, and
    each 10 seconds of the store. The history has traffic, or UserError says why not. A file keeps its
    all-zero layers and windows; the store has none.
    """
    if file is not None:
        from moescope_collector.files import read_file

        choice = file_choice(model, revision, phase, last, until, replica)
        return read_file(file, experts).routing(choice, max_spans)
    since, end = time_range(last or DEFAULT_LAST, until)
    wanted = {"model": model, "revision": revision, "phase": phase, "replica": replica, "since": since}
    wanted |= {"until": None if until is None else end, "max_spans": max_spans or 0}
    parameters = {name: value for name, value in wanted.items() if value is not None}
    return _from_npz(collector().request("GET", "/api/history", params=parameters).content)


def file_choice(
    model: str | None,
    revision: str | None,
    phase: str | None,
    last: str | None,
    until: str | None,
    replica: str | None = None,
) -> "Choice":
    from moescope_collector.files import Choice

    last_s = None if last is None else seconds(last, "--last")
    until_s = None if until is None else time_range(DEFAULT_LAST, until)[1]
    return Choice(model, revision, phase, replica, last_s, until_s)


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
