"""`moescope tiers`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moescope_collector.cli.options import AsJson, Model, Phase, Revision, Until
from moescope_collector.cli.sources import Experts, File, LastOrAll, load_routing
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.analysis.tiers import Size

commands = typer.Typer()


@commands.command()
def tiers(
    file: File = None,
    later: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Traffic to score on. [default: the later half]")
    ] = None,
    hot: Annotated[
        str, typer.Option(help="A share of each layer's traffic, or a number of experts.")
    ] = "50%",
    cold: Annotated[str, typer.Option(help="The same, from the other end.")] = "5%",
    by: Annotated[
        Literal["tokens", "gate", "both"] | None,
        typer.Option(help="[default: both, or tokens where gate weights are unknown]"),
    ] = None,
    model: Model = None,
    revision: Revision = None,
    phase: Phase = None,
    last: LastOrAll = None,
    until: Until = None,
    experts: Experts = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each expert's tier, as JSON or to a .csv.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Sort experts into hot, warm and cold, for quantisation or offload."""
    import numpy as np
    from rich.console import Console

    from moescope_collector.analysis.spans import earlier_and_later, total
    from moescope_collector.analysis.tiers import make_tiers
    from moescope_collector.cli.plan_files import check_targets, write_all
    from moescope_collector.cli.tiers_report import tiers_csv, tiers_report, tiers_table

    sizes = _size(hot, "--hot"), _size(cold, "--cold")
    check_targets([out], [file, later])
    routing = load_routing(file, model, revision, phase, last, until, experts=experts)
    span, later_span, scored_on, notes = total(routing.history), None, None, routing.notes
    if later is not None:
        other = load_routing(later, model, phase=phase, experts=experts, max_spans=1)
        later_span, scored_on, notes = total(other.history), "the later file", notes + other.notes
        if np.array_equal(span.counts, later_span.counts):
            raise UserError(
                "--later holds the same counts that the tiers are chosen from. Give other traffic."
            )
    elif halves := earlier_and_later(routing.history):
        span, later_span, scored_on = total(halves[0]), total(halves[1]), "the later half"
    chosen = make_tiers(span, later_span, *sizes, by)
    report = tiers_report(chosen, routing, scored_on, list(dict.fromkeys(notes)))
    if out is not None:
        text = tiers_csv(chosen) if out.suffix.lower() == ".csv" else json.dumps(report) + "\n"
        write_all({out: text.encode()})
    if as_json:
        print(json.dumps(report))
    else:
        Console().print(tiers_table(report))
        print(
            f"Each expert's tier is in {out}." if out else "For each expert's tier, add --out FILE or --json."
        )


def _size(text: str, option: str) -> "Size":
    from moescope_collector.analysis.tiers import Size

    if match := re.fullmatch(r"(\d{1,5})|(\d{1,3}(?:\.\d+)?) *%|(0?\.\d+)", text.strip()):
        count, percent, fraction = match.groups()
        if count is not None:
            return Size(experts=int(count))
        if (share := float(fraction or float(percent) / 100)) <= 1:
            return Size(share=share)
    raise UserError(f"{option} must be a share such as 50%, or a number of experts such as 32, not {text!r}.")
