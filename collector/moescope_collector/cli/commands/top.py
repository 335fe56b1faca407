"""`moescope top`."""

import json
import os
from typing import Any

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.sources import Selection
from moescope_collector.durations import seconds
from moescope_collector.errors import UserError


def _filter(name: str) -> flags.Decorator:
    return click.option(name, multiple=True, metavar="NAME", help="Repeat it for several. By default, all.")


@click.command(epilog="VIEW is one of the page's views, such as hot or gpus. By default, overview.")
@click.argument("view", required=False)
@_filter("--replica")
@_filter("--phase")
@_filter("--layer")
@_filter("--tenant")
@click.option("--request", metavar="ID", help="A sampled request. By default, the latest.")
@click.option("--once", is_flag=True, help="Print once and exit, as in a pipe.")
@flags.last("15m")
@flags.selection(without=("file", "revision", "phase", "replica", "last", "experts"))
@flags.as_json
def top(selection: Selection, view: str | None, last: str, once: bool, as_json: bool, **filters: Any) -> None:
    """Watch the dashboards live in the terminal."""
    from moescope_collector.cli.top.snapshot import Question, take_snapshot

    period = {"last_s": seconds(last, "--last"), "until": selection.until_s}
    question = Question(selection, view, selection.model, period, {k: v for k, v in filters.items() if v})
    with progress("Asking"):
        snapshot = take_snapshot(question)  # a first failure is more likely a mistake than an outage
    if as_json:
        print(json.dumps(snapshot.as_json()))
    else:
        from moescope_collector.cli.top.screen import print_once, watch

        if not once and os.isatty(0) and os.isatty(1):
            watch(question, snapshot)
            return
        print_once(snapshot)
    if failed := [panel["title"] for panel in snapshot.panels if "error" in panel]:
        raise UserError(f"These panels failed: {', '.join(failed)}.")
