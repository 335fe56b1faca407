"""Values as a terminal shows them. An unknown one is a dash, never a zero."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from rich.text import Text

Steps = tuple[tuple[float, str], ...]

AMOUNTS: Steps = ((1, ""), (1e3, "K"), (1e6, "M"), (1e9, "B"), (1e12, "T"))
MICROSECONDS: Steps = ((1, " us"), (1e3, " ms"), (1e6, " s"))
SECONDS: Steps = ((1, " s"), (60, " min"), (3600, " h"), (86_400, " d"))
STATUS_STYLES = {"ok": "green", "info": "cyan", "warning": "bold yellow", "critical": "bold red"}


def plain(text: str, style: str = "") -> Text:
    """Never markup, and never a control character that a terminal would obey."""
    return Text("".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text), style)


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _scaled(steps: Steps, value: float) -> str:
    size, suffix = max((step for step in steps if abs(value) >= step[0]), default=steps[0])
    return _number(value / size) + suffix


FORMATS: dict[str, Callable[[float], str]] = {
    "count": partial(_scaled, AMOUNTS),
    "id": "{:.0f}".format,
    "share": lambda value: f"{100 * value:.2g}%" if 0 < abs(value) < 0.001 else f"{value:.1%}",
    "ratio": "{:.2f}x".format,
    "per_second": lambda value: f"{_scaled(AMOUNTS, value)}/s",
    "microseconds": partial(_scaled, MICROSECONDS),
    "seconds": partial(_scaled, SECONDS),
    "time": moment,
}


def shown(value: float | str | None, unit: str, style: str = "") -> Text:
    if value is None:
        return Text("-", "dim")
    if isinstance(value, str):
        return plain(value, STATUS_STYLES.get(value, style) if unit == "status" else style)
    return Text(FORMATS.get(unit, _number)(value), style)
