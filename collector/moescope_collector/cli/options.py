"""What the commands share: their options, and the way to a collector."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moescope_collector.errors import UserError
from moescope_schema.imports import LAST_SECOND

if TYPE_CHECKING:
    from moescope_collector.cli.client import CollectorClient

SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
LENGTH = re.compile(r"(\d+(?:\.\d+)?) *([smhd]?)")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Settings in TOML. [default: MOESCOPE_CONFIG]")
]
Model = Annotated[str | None, typer.Option(help="By default, the one that was active last.")]
Revision = Annotated[str | None, typer.Option(help="By default, the model's newest.")]
Phase = Annotated[str | None, typer.Option(help="prefill or decode. By default, all traffic.")]
Last = Annotated[str, typer.Option(help="How far to look back, such as 90s, 15m or 2d.")]
Until = Annotated[
    str | None,
    typer.Option(help="Look back from then: 2h (ago), or 2027-01-31T14:00 in UTC. [default: now]"),
]


def collector() -> "CollectorClient":
    from moescope_collector.cli.client import CollectorClient
    from moescope_collector.settings import load_settings

    return CollectorClient.find(load_settings())


def seconds(text: str, option: str) -> float:
    match = LENGTH.fullmatch(text.strip().lower())
    if not match or not float(match[1]):
        raise UserError(f"{option} must be a length of time such as 90s, 15m, 1h or 2d, not {text!r}.")
    return float(match[1]) * SECONDS_IN[match[2]]


def time_range(last: str, until: str | None, option: str = "--until") -> tuple[int, int]:
    """`since` and `until` in Unix seconds."""
    end_s = min(max(0, time.time() if until is None else _moment(until.strip(), option)), LAST_SECOND)
    return int(max(0, end_s - seconds(last, "--last"))), int(end_s)


def _moment(text: str, option: str) -> float:
    if LENGTH.fullmatch(text.lower()) and not text[-1].isdigit():
        return time.time() - seconds(text, option)
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise UserError(
            f"{option} must be a time ago such as 2h, or a date such as 2027-01-31T14:00, not {text!r}."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
