"""The table's rows, and how it is printed."""

import math
from typing import NamedTuple

from benchmarks.common.markdown import row, table

CELL = "time / baseline's = ratio, peak memory"


class Row(NamedTuple):
    feature: str
    interface: str
    baseline: str = ""
    goal_s: float = math.inf
    goal_ratio: float = math.inf

    def __str__(self):
        return f"{self.feature} ({self.interface})"


class Figure(NamedTuple):
    seconds: float
    baseline_s: float | None = None
    peak_bytes: int | None = None
    note: str = ""


FAILED = Figure(math.nan)


def print_table(columns):
    """`columns` has the figures of each workload's title, by row."""
    headings = [f"{title}: {CELL}" if number == 0 else title for number, title in enumerate(columns)]
    table("", "Feature", "Interface", "Baseline", "Goal", *headings)
    for each in dict.fromkeys(each for figures in columns.values() for each in figures):
        cells = (cell(each, figures[each]) if each in figures else "" for figures in columns.values())
        row(each.feature, each.interface, each.baseline, _goal(each), *cells)


def cell(of, figure):
    """In bold if it misses its goal."""
    if math.isnan(figure.seconds):
        return "**failed**"
    text, ratio = _duration(figure.seconds), 0
    if figure.baseline_s:
        ratio = figure.seconds / figure.baseline_s
        text += f" / {_duration(figure.baseline_s)} = {_ratio(ratio)}"
    if figure.seconds > of.goal_s or ratio > of.goal_ratio:
        text = f"**{text}**"
    if figure.peak_bytes:
        text += f", {figure.peak_bytes / 1e6:,.0f} MB"
    return f"{text} ({figure.note})" if figure.note else text


def _goal(of):
    goals = ((of.goal_s, _duration), (of.goal_ratio, _ratio))
    return ", ".join(show(goal) for goal, show in goals if goal < math.inf)


def _duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.0009995 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def _ratio(ratio):
    return f"1/{1 / ratio:.0f}" if 0 < ratio < 0.1 else f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.0f}"
