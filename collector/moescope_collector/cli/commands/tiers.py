"""`moescope tiers`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from moescope_collector.cli import flags
from moescope_collector.cli.sources import Selection
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.analysis.tiers import Size


@click.command(epilog=flags.ABOUT_FILE)
@click.option(
    "--hot", metavar="SIZE", default="50%", help="A share of each layer's traffic, or a number of experts."
)
@click.option("--cold", metavar="SIZE", default="5%", help="The same, from the other end.")
@click.option(
    "--by",
    type=click.Choice(["tokens", "gate", "both"]),
    help="What to rank by. [default: both, or tokens where gate weights are unknown]",
)
@flags.score_on("the later half", "--later")
@flags.path_option("--out", help="Write each expert's tier, as JSON or to a .csv.")
@flags.selection()
@flags.as_json
def tiers(
    selection: Selection,
    hot: str,
    cold: str,
    by: Literal["tokens", "gate", "both"] | None,
    score_on: Path | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Sort experts into hot, warm and cold, to quantise or offload."""
    from moescope_collector.analysis.tiers_report import score_tiers, tiers_csv
    from moescope_collector.cli.outputs.writing import check_targets, write_all

    sizes = _size(hot, "--hot"), _size(cold, "--cold")
    check_targets([out], keep=[selection.file, score_on])
    routing = selection.routing()
    later = Selection(file=score_on, model=selection.model, phase=selection.phase, experts=selection.experts)
    chosen, report = score_tiers(routing, later.routing(max_spans=1) if score_on else None, *sizes, by)
    if out is not None:
        text = tiers_csv(chosen) if out.suffix.lower() == ".csv" else json.dumps(report) + "\n"
        write_all({out: text.encode()})
    if as_json:
        print(json.dumps(report))
        return
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.tiers import tiers_table

    show(tiers_table(report, out))


def _size(text: str, option: str) -> "Size":
    from moescope_collector.analysis.tiers import Size

    if match := re.fullmatch(r"(\d{1,5})|(\d{1,3}(?:\.\d+)?) *%|(0?\.\d+)", text.strip()):
        count, percent, fraction = match.groups()
        if count is not None:
            return Size(experts=int(count))
        if (share := float(fraction or float(percent) / 100)) <= 1:
            return Size(share=share)
    raise UserError(f"{option} must be a share such as 50%, or a number of experts such as 32, not {text!r}.")
