"""`moescope hot`."""

import json
from pathlib import Path
from typing import Any

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.sources import DEFAULT_LAST, Selection


@click.command(epilog=flags.ABOUT_FILE)
@flags.limit(20)
@flags.selection(without=("replica",))
@flags.as_json
def hot(selection: Selection, limit: int, as_json: bool) -> None:
    """List the hottest (layer, expert) pairs."""
    with progress("Reading"):
        report = _of_file(selection.file, selection, limit) if selection.file else _of_store(selection, limit)
    if as_json:
        print(json.dumps(report))
        return
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.hot import hot_table

    show(hot_table(report, _period(selection) + (f", for {selection.phase}" if selection.phase else "")))


def _period(selection: Selection) -> str:
    if selection.file:
        return "in that part of the file" if selection.last or selection.until else "in the file"
    length = (selection.last or DEFAULT_LAST).strip()
    length += "s" * length[-1].isdigit()  # whoever meant minutes should see that
    return f"in the {length} until {selection.until}" if selection.until else f"in the last {length}"


def _of_store(selection: Selection, limit: int) -> dict[str, Any]:
    names = {"model": selection.model, "revision": selection.revision, "phase": selection.phase}
    period = {"last_s": selection.last_s, "until": selection.until_s}
    return selection.client().record("/api/routing", "hot", **names, **period, limit=limit, later=True)


def _of_file(file: Path, selection: Selection, limit: int) -> dict[str, Any]:
    from moescope_collector.analysis.hot import hot_report, score_on_later
    from moescope_collector.analysis.load import ExpertLoad
    from moescope_collector.analysis.spans import DEFAULT_SPANS, total
    from moescope_collector.files import read_file

    choice, content = selection.in_file(), read_file(file, selection.experts)
    routing = content.routing(choice, DEFAULT_SPANS)
    report = hot_report(
        ExpertLoad.of(total(routing.history), *content.latency_us(choice)),
        limit,
        models=[routing.model, *(name for name in content.models() if name not in ("", routing.model))],
        model=routing.model,
        revision=routing.revision,
        note=" ".join(routing.notes) or None,
        later=score_on_later(routing.history, limit),
    )
    return dict(json.loads(report.model_dump_json()))  # as the collector would send it, with null for NaN
