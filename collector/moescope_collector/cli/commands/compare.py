"""`moescope compare`."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from moescope_collector.cli import flags
from moescope_collector.cli.sources import Selection
from moescope_collector.durations import moment
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.analysis.spans import Routing


@click.command(epilog=flags.ABOUT_FILE)
@click.argument("files", type=Path, nargs=-1, metavar="[EARLIER_FILE] [FILE]")
@click.option("--against-until", metavar="TIME", help="The range that ended then, such as 1d (ago).")
@click.option("--against-revision", metavar="NAME", help="That revision.")
@click.option("--against-replica", metavar="NAME", help="That replica.")
@flags.limit(10)
@flags.selection(without=("file",))
@flags.as_json
def compare(
    selection: Selection,
    files: tuple[Path, ...],
    against_until: str | None,
    against_revision: str | None,
    against_replica: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Say whether routing differs by more than noise.

    It compares two ranges, replicas, revisions or files. With no --against option, that is a range and the
    one just before it, or a file's two halves.
    """
    from moescope_collector.analysis.compare_report import compare_report

    if len(files) > 2:
        raise UserError(f"Give at most two files, not {len(files)}.")
    if against_replica is not None and selection.replica is None:
        raise UserError("--against-replica needs --replica, or one side would contain the other.")
    if against_until is not None:
        moment(against_until, "--against-until")  # so that an error names this option
    given = {"until": against_until, "revision": against_revision, "replica": against_replica}
    against = {name: value for name, value in given.items() if value is not None}
    this = replace(selection, file=files[-1] if files else None)
    other = replace(selection, file=files[0] if files else None, **against)  # type: ignore[arg-type]
    if against or len(files) == 2:
        before, now = _sides(other, this, "On the other side")
    elif files:
        before, now = _halves(this)
    else:
        end = datetime.fromtimestamp(max(0, this.time_range()[0] - 10), UTC)  # ranges are rounded out
        before, now = _sides(replace(other, until=end.isoformat()), this, "In the range before this one")
    if against_revision is not None and (before.revision, against_until) == (now.revision, None):
        raise UserError(f"Both sides are revision {now.revision!r}. Name the other one with --revision.")
    answer = compare_report(before, now, (other.replica, this.replica), limit)
    if as_json:
        print(json.dumps(answer))
        return
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.compare import comparison

    show(comparison(answer))


def _sides(other: Selection, this: Selection, where: str) -> tuple["Routing", "Routing"]:
    from moescope_collector.analysis.compare import SPANS

    now = this.routing(SPANS)
    if other.file:
        return other.routing(SPANS), now
    try:
        return replace(other, model=now.model).routing(SPANS), now
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def _halves(selection: Selection) -> tuple["Routing", "Routing"]:
    from moescope_collector.analysis.compare import SPANS
    from moescope_collector.analysis.spans import earlier_and_later

    whole = selection.routing(SPANS * 2)
    if not (halves := earlier_and_later(whole.history)):
        raise UserError(f"{selection.file} holds a single total. Give a second file to compare it with.")
    return replace(whole, history=halves[0]), replace(whole, history=halves[1])
