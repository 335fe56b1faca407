"""`moescope backtest`: a file is judged here, and a stored range in the collector."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.sources import Selection, print_notes
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.settings import Settings


class Result(NamedTuple):
    model: str
    judged: int  # windows past the warm-up, with enough traffic
    entries: list[dict[str, Any]]


@click.command(epilog=flags.ABOUT_FILE)
@flags.selection(without=("revision", "replica"))
@flags.as_json
def backtest(selection: Selection, as_json: bool) -> None:
    """List the alerts that past routing would have set off."""
    from moescope_collector.settings import load_settings

    settings, is_stored = load_settings(selection.config), selection.file is None
    result = (_of_store if is_stored else _of_file)(selection, settings)
    if not result.judged:  # an empty list must not pass for a clean bill of health
        print_notes("No routing was judged: the rules need 8 windows with enough traffic to warm up.")
    if settings.alerts.sql_rules:
        print_notes("Your own SQL rules were not run, since they ask about the present.")
    if as_json:
        print(json.dumps(result.entries))
        return
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.alerts import backtest_table

    show(backtest_table(*result, has_times=is_stored))


def _of_file(selection: Selection, settings: "Settings") -> Result:
    from moescope_collector.alerts.backtest import FileBacktest

    routing = selection.routing(max_spans=None)
    print_notes(*routing.notes)
    test = FileBacktest(routing.history, routing.model, selection.phase or "", settings.alerts)
    with progress("Judging") as bar:
        for _ in bar.track(test.run(), len(routing.history)):
            pass
    return Result(routing.model, test.judged, test.entries)


def _of_store(selection: Selection, settings: "Settings") -> Result:
    since, until = selection.time_range()
    has_own = selection.config is not None or "alerts" in settings.model_fields_set
    request: dict[str, Any] = {"model": selection.model, "since": since, "until": until}
    request |= {"settings": settings.alerts.model_dump(mode="json") if has_own else None}
    with progress("Judging") as bar:
        for line in selection.client().lines("POST", "/api/backtest", json=request):
            match line:
                case {"done": done}:
                    bar.set_share(done)
                case {"error": message}:
                    raise UserError(f"The backtest failed: {message}")
                case {"model": name, "judged": judged, "entries": entries}:
                    phase = selection.phase
                    return Result(
                        name, judged, [e for e in entries if phase in (None, e.get("phase", phase))]
                    )
    raise UserError("The collector stopped before the backtest was done.")
