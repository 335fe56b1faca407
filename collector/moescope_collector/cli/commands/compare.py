"""`moescope compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from moescope_collector.cli.options import AsJson, Model, Phase, Revision, Until, time_range
from moescope_collector.cli.sources import DEFAULT_LAST, FORMATS, Experts, LastOrAll, load_routing
from moescope_collector.errors import UserError

commands = typer.Typer()


@commands.command()
def compare(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[BEFORE] [NOW]", help=f"{FORMATS}. Without one, the collector's data."),
    ] = None,
    model: Model = None,
    revision: Revision = None,
    replica: Annotated[str | None, typer.Option(help="By default, all of them.")] = None,
    phase: Phase = None,
    last: LastOrAll = None,
    until: Until = None,
    against_until: Annotated[
        str | None, typer.Option(help="The range that ended then, such as 1d (ago).")
    ] = None,
    against_revision: Annotated[str | None, typer.Option(help="That revision.")] = None,
    against_replica: Annotated[str | None, typer.Option(help="That replica.")] = None,
    experts: Experts = None,
    limit: Annotated[int, typer.Option(min=1, help="How many experts to list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Say whether two ranges, replicas, revisions or files differ by more than noise.

    With no --against option, it compares a range with the one just before it, or a file's two halves.
    """
    from dataclasses import replace
    from datetime import UTC, datetime

    from moescope_collector.analysis.compare import SPANS
    from moescope_collector.analysis.spans import earlier_and_later
    from moescope_collector.cli.comparison import print_report, report

    if len(files := files or []) > 2:
        raise UserError(f"Give at most two files, not {len(files)}.")
    if against_replica is not None and replica is None:
        raise UserError("--against-replica needs --replica, or one side would contain the other.")
    first, second = (files[0], files[-1]) if files else (None, None)
    is_implied = len(files) < 2 and (against_until, against_revision, against_replica) == (None, None, None)
    if against_until is not None:
        time_range(DEFAULT_LAST, against_until, "--against-until")  # so that an error names this option
    if is_implied and not files:
        since = time_range(last or DEFAULT_LAST, until)[0]
        against_until = datetime.fromtimestamp(max(0, since - 10), UTC).isoformat()  # ranges are rounded out

    spans = SPANS * 2 if is_implied and files else SPANS
    now = load_routing(second, model, revision, phase, last, until, replica, experts=experts, max_spans=spans)
    if is_implied and files:
        if not (halves := earlier_and_later(now.history)):
            raise UserError(f"{second} holds a single total. Give a second file to compare it with.")
        before, now = (replace(now, history=half) for half in halves)
    else:
        before = load_routing(
            first,
            model if files else now.model,
            revision if against_revision is None else against_revision,
            phase,
            last,
            against_until or until,
            replica if against_replica is None else against_replica,
            experts=experts,
            max_spans=spans,
        )
    if against_revision is not None and (before.revision, against_until) == (now.revision, None):
        raise UserError(f"Both sides are revision {now.revision!r}. Name the other one with --revision.")
    replicas = (replica if against_replica is None else against_replica, replica)
    answer = report(before, now, replicas, limit)
    if as_json:
        print(json.dumps(answer))
    else:
        print_report(answer)
