"""Runs a backtest for the command line: a file here, and a stored range in the collector."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import Progress

from moescope_collector.cli.client import CollectorClient
from moescope_collector.cli.options import time_range
from moescope_collector.cli.sources import DEFAULT_LAST, load_routing
from moescope_collector.errors import UserError
from moescope_collector.settings import Settings, load_settings


class Result(NamedTuple):
    model: str
    judged: int  # windows past the warm-up, with enough traffic
    entries: list[dict[str, Any]]
    has_times: bool


def backtest_file(
    file: Path,
    model: str | None,
    phase: str | None,
    last: str | None,
    until: str | None,
    experts: int | None,
    config: Path | None,
) -> Result:
    from moescope_collector.alerts.backtest import FileBacktest

    settings = load_settings(config)
    routing = load_routing(file, model, None, phase, last, until, experts=experts, max_spans=None)
    test = FileBacktest(routing.history, routing.model, phase or "", settings.alerts)
    with _progress() as progress:
        for _ in progress.track(test.run(), len(routing.history), description="Judging"):
            pass
    result = Result(routing.model, test.judged, test.entries, has_times=False)
    return _with_notes(result, settings, *routing.notes)


def backtest_store(
    model: str | None, phase: str | None, last: str | None, until: str | None, config: Path | None
) -> Result:
    settings = load_settings(config)
    since, end = time_range(last or DEFAULT_LAST, until)
    has_own = config is not None or "alerts" in settings.model_fields_set
    request: dict[str, Any] = {"model": model, "since": since, "until": end}
    request |= {"settings": settings.alerts.model_dump(mode="json") if has_own else None}
    with _progress() as progress:
        task = progress.add_task("Judging", total=1)
        for line in CollectorClient.find(settings).lines("POST", "/api/backtest", json=request):
            match line:
                case {"done": done}:
                    progress.update(task, completed=done)
                case {"error": message}:
                    raise UserError(f"The backtest failed: {message}")
                case {"model": name, "judged": judged, "entries": entries}:
                    entries = [each for each in entries if phase in (None, each.get("phase", phase))]
                    return _with_notes(Result(name, judged, entries, has_times=True), settings)
    raise UserError("The collector stopped before the backtest was done.")


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def _with_notes(result: Result, settings: Settings, *notes: str) -> Result:
    """An empty list must not pass for a clean bill of health."""
    if not result.judged:
        notes += ("No routing was judged: the rules need 8 windows with enough traffic to warm up.",)
    if settings.alerts.sql_rules:
        notes += ("Your own SQL rules were not run, since they ask about the present.",)
    for note in notes:
        print(note, file=sys.stderr)
    return result
