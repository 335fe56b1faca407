"""`moescope hot`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from moescope_collector.cli.options import (
    AsJson,
    Model,
    Phase,
    Revision,
    Until,
    collector,
    seconds,
    time_range,
)
from moescope_collector.cli.sources import DEFAULT_LAST, Experts, File, LastOrAll, file_choice

if TYPE_CHECKING:
    from moescope_collector.files import Choice

commands = typer.Typer()


@commands.command()
def hot(
    file: File = None,
    model: Model = None,
    revision: Revision = None,
    phase: Phase = None,
    last: LastOrAll = None,
    until: Until = None,
    experts: Experts = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the hottest (layer, expert) pairs."""
    if file is None:
        length = last or DEFAULT_LAST
        asked: dict[str, object] = {
            "model": model,
            "revision": revision,
            "phase": phase,
            "limit": limit,
            "later": True,
        }
        asked |= {"last_s": seconds(length, "--last"), "until": until and time_range(length, until)[1]}
        parameters = {name: value for name, value in asked.items() if value is not None}
        report = collector().json("GET", "/api/routing", params=parameters)
        period = f"in the last {length}" if until is None else f"in the {length} until {until}"
    else:
        report = _from_file(file, experts, file_choice(model, revision, phase, last, until), limit)
        period = "in the file" if last is None and until is None else "in that part of the file"
    if as_json:
        print(json.dumps(report))
        return
    from rich.console import Console

    from moescope_collector.cli.hot_table import hot_table

    Console().print(hot_table(report, period if phase is None else f"{period}, for {phase}"))


def _from_file(file: Path, experts: int | None, choice: "Choice", limit: int) -> Any:
    from moescope_collector.analysis.hot import hot_report, score_on_later
    from moescope_collector.analysis.load import ExpertLoad
    from moescope_collector.analysis.spans import DEFAULT_SPANS, total
    from moescope_collector.files import read_file

    content = read_file(file, experts)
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
    return json.loads(report.model_dump_json())  # as the collector would send it, with null for NaN
