"""Each kind of panel, drawn in characters. Height and shade carry the values, so none depends on colour."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from moescope_collector.cli.top.snapshot import Json
from moescope_collector.cli.top.values import STATUS_STYLES, moment, plain, shown

HEIGHTS, SHADES = "▁▂▃▄▅▆▇█", "·░▒▓█"
MAX_LINES = 12  # of one panel. --json has them all
MAX_LABEL = 20
WORDS = ("text", "status", "time")


@dataclass(frozen=True)
class Frame:
    width: int
    since: int
    until: int


def chart(panel: Json, frame: Frame) -> RenderableType:
    if "error" in panel:
        return plain(panel["error"], "red")
    if not panel["rows"]:
        return plain(panel["empty"], "dim")
    return CHARTS[panel["kind"]](panel, frame)


def _stat(panel: Json, _: Frame) -> Text:
    value, limits = panel["rows"][0]["value"], panel["limits"]
    if value is None or not limits:
        return shown(value, panel["unit"], "bold")
    is_low_bad = limits["critical"] < limits["warning"]
    reached = [level for level, limit in limits.items() if (value < limit) == is_low_bad]
    level = "critical" if "critical" in reached else "warning" if reached else "ok"
    return Text.assemble(shown(value, panel["unit"], "bold"), (f" {level}", STATUS_STYLES[level]))


def _table(panel: Json, _: Frame) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in panel["columns"]:
        is_words = column["unit"] in WORDS
        table.add_column(plain(column["title"]), justify="left" if is_words else "right", overflow="fold")
    room = min(MAX_LINES, panel["height"])
    for row in panel["rows"][:room]:
        table.add_row(*(shown(row[column["name"]], column["unit"]) for column in panel["columns"]))
    return Group(table, *_more(panel["rows"], room))


def _series(panel: Json, frame: Frame) -> RenderableType:
    """A sparkline and the latest value of each, all on one scale."""
    lines: dict[str, dict[float, float]] = {}
    for row in panel["rows"]:
        if row["value"] is not None:
            lines.setdefault(row["series"], {})[row["time"]] = row["value"]
    low, high = _extent(value for line in lines.values() for value in line.values())
    latest = {name: line[max(line)] for name, line in lines.items()}
    names = sorted(sorted(lines, key=latest.__getitem__, reverse=True)[:MAX_LINES])
    width = _room(frame, names)
    rows = [
        (name, _glyphs(_over_time(lines[name], frame, width), low, high, HEIGHTS), latest[name])
        for name in names
    ]
    return Group(_labelled(rows, panel["unit"]), *_more(list(lines)))


def _bars(panel: Json, frame: Frame) -> RenderableType:
    """Where there are too many to list, the largest."""
    known = [row for row in panel["rows"] if row["value"] is not None]
    largest = sorted(range(len(known)), key=lambda index: -abs(known[index]["value"]))[:MAX_LINES]
    kept = [(_name(panel["axes"][0], known[at]["label"]), known[at]["value"]) for at in sorted(largest)]
    _, high = _extent(abs(value) for _, value in kept)
    width = _room(frame, [label for label, _ in kept])
    rows = [(label, ("▇" * round(width * abs(value) / high)).ljust(width), value) for label, value in kept]
    return Group(_labelled(rows, panel["unit"]), *_more(known))


def _heatmap(panel: Json, frame: Frame) -> RenderableType:
    """A character stands for the highest of the cells under it, and each line ends with its own highest."""
    rows, x, (x_title, y_title) = panel["rows"], panel["x"], panel["axes"]
    cells = [
        (value, row["y"], at)
        for row in rows
        for at, value in zip(x, row["values"], strict=True)
        if value is not None
    ]
    if not cells:
        return plain(panel["empty"], "dim")
    size = math.ceil(len(rows) / MAX_LINES)
    bands = [rows[first : first + size] for first in range(0, len(rows), size)]
    labels = [band[0]["y"] + (f"..{band[-1]['y']}" if len(band) > 1 else "") for band in bands]
    width, is_timed = _room(frame, labels), panel["kind"] == "time_heatmap"
    if not is_timed and len(x) < width:
        width -= width % len(x)  # so that all cells are as wide
    low, high = _extent(value for value, _, _ in cells)
    lines = []
    for label, band in zip(labels, bands, strict=True):
        values = [_highest(column) for column in zip(*(row["values"] for row in band), strict=True)]
        points = dict(zip(x, values, strict=True))
        fitted = _over_time(points, frame, width) if is_timed else _fitted(values, width)
        lines.append((label, _glyphs(fitted, low, high, SHADES), _highest(values)))
    value, y, at = max(cells)
    where = f"{_name(y_title, y)}, {moment(at) if is_timed else f'{x_title} {at}'}"
    caption = Text.assemble("Highest: ", shown(value, panel["unit"], "bold"), plain(f" at {where}"))
    return Group(_labelled(lines, panel["unit"]), caption)


CHARTS: dict[str, Callable[[Json, Frame], RenderableType]] = {
    "stat": _stat,
    "table": _table,
    "series": _series,
    "bars": _bars,
    "heatmap": _heatmap,
    "time_heatmap": _heatmap,
}


def _name(title: str, label: str) -> str:
    return f"{title} {label}" if label.isdigit() else label


def _more(rows: Sequence[object], room: int = MAX_LINES) -> list[Text]:
    return [Text(f"and {len(rows) - room:,} more", "dim")] if len(rows) > room else []


def _room(frame: Frame, labels: Iterable[str]) -> int:
    """For the drawing, between the labels and the values."""
    longest = max((plain(label).cell_len for label in labels), default=0)
    return max(4, frame.width - min(longest, MAX_LABEL) - 11)


def _labelled(rows: Iterable[tuple[str, str, float | None]], unit: str) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(max_width=MAX_LABEL, no_wrap=True)
    table.add_column(no_wrap=True, style="cyan")
    table.add_column(no_wrap=True, justify="right")
    for label, drawing, value in rows:
        table.add_row(plain(label), Text(drawing), shown(value, unit))
    return table


def _extent(values: Iterable[float]) -> tuple[float, float]:
    """It takes in zero, so that a small change looks small."""
    known = [0, *values]
    return min(known), max(known) if max(known) > min(known) else 1


def _highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _fitted(values: list[float | None], width: int) -> list[float | None]:
    edges = [index * len(values) // width for index in range(width + 1)]
    return [_highest(values[first : max(end, first + 1)]) for first, end in pairwise(edges)]


def _over_time(points: Mapping[float, float | None], frame: Frame, width: int) -> list[float | None]:
    """A point lasts for the usual time between two, so a silence stays blank."""
    steps_s = sorted(later - earlier for earlier, later in pairwise(points)) or [0]
    step_s, column_s = steps_s[(len(steps_s) - 1) // 2], (frame.until - frame.since) / width
    columns: list[float | None] = [None] * width
    for at, value in points.items():
        first = min(width - 1, max(0, int((at - frame.since) / column_s)))
        for column in range(first, min(width, max(first + 1, int((at + step_s - frame.since) / column_s)))):
            columns[column] = _highest((columns[column], value))
    return columns


def _glyphs(values: Iterable[float | None], low: float, high: float, ramp: str) -> str:
    scale = (len(ramp) - 1) / (high - low)
    return "".join(" " if value is None else ramp[round((value - low) * scale)] for value in values)
