"""`moescope plan` and `moescope sweep`. The planning runs here, and not in the collector."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.sources import Selection, print_notes
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.analysis.history import History
    from moescope_collector.analysis.placement.serving import Serving


def _whole(name: str, help: str, **options: Any) -> flags.Decorator:
    """The planner checks each number, as it does for its other callers."""
    return click.option(name, type=int, metavar="N", help=help, **options)


def _amount(name: str, help: str) -> flags.Decorator:
    return click.option(name, type=float, metavar="X", help=help)


def _costs(command: flags.Command) -> flags.Command:
    """These are fields of `Costs`."""
    for option in (
        _amount("--expert-mb", "The weights of one expert of one layer, in MB."),
        _amount("--gpu-price", "Of one GPU for an hour, in any currency."),
        _amount("--moe-share", "Of a step's time, in MoE layers, from 0 to 1. [default: as measured]"),
        _whole("--top-k", "Experts that a token picks. [default: as measured, or 8]"),
    ):
        option(command)
    return command


_groups = _whole("--groups", "The model's expert groups: 8 in DeepSeek-V3.", default=1)


@click.command(epilog=flags.ABOUT_FILE)
@_whole("--gpus", "Of one replica. [default: as its engine reported]")
@_whole("--slots", "Of one layer, on all GPUs together: experts plus redundant copies.")
@_whole("--nodes", "With more than one, each group stays within a node.", default=1)
@_groups
@flags.path_option("--current", metavar="PLAN.json", help="The plan in force. [default: from telemetry]")
@click.option("--from-scratch", is_flag=True, help="Ignore the plan in force.")
@_whole("--max-moves", "The most slots to change, in all layers.")
@flags.path_option("--out", metavar="PLAN.json", help="For SGLang's --init-expert-location.")
@flags.path_option("--vllm-out", metavar="PLAN.npz", help="For vLLM's initial_placement.")
@_whole("--layers", "All the model's layers, if it ends in dense ones.")
@flags.score_on("the last quarter, if there is one")
@click.option(
    "--hold-out/--no-hold-out", default=True, help="Keep the last quarter of the traffic to score on."
)
@_amount("--step-tokens", "In a step, on all GPUs. [default: as measured, or 32 for each GPU]")
@_costs
@flags.selection()
@flags.as_json
def plan(
    selection: Selection,
    current: Path | None,
    out: Path | None,
    vllm_out: Path | None,
    score_on: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Place experts on GPUs, and say if a rebalance is worth it. `sweep` compares sizes."""
    from moescope_collector.analysis.placement.costs import Costs
    from moescope_collector.analysis.placement.serving import advise_replica
    from moescope_collector.cli.outputs.plans import for_sglang, for_vllm
    from moescope_collector.cli.outputs.writing import check_targets, write_all
    from moescope_collector.files import read_plan

    check_targets([out, vllm_out], keep=[selection.file, score_on])
    costs = Costs(**{name: options.pop(name) for name in asdict(Costs())})
    in_force = current and read_plan(current)
    history, serving, later = _load(selection, score_on)
    with progress("Planning"):
        advice = advise_replica(history, serving, current=in_force, later=later, costs=costs, **options)
    write_all({path: form(advice) for path, form in ((out, for_sglang), (vllm_out, for_vllm)) if path})
    if as_json:
        print(json.dumps(asdict(advice.report)))
        return
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.plan import plan_table

    show(plan_table(advice.report, out, vllm_out), soft_wrap=True)  # so that flags can be copied


@click.command(epilog=flags.ABOUT_FILE)
@click.option("--gpus", metavar="LIST", help="Such as 16,32,72. [default: usual sizes from 2 to 144]")
@click.option(
    "--spare",
    metavar="LIST",
    help="Slots beyond one for each expert, such as 0,32. [default: up to half as many]",
)
@_whole("--gpus-per-node", "To keep each group within a node.")
@_groups
@_amount("--need", "The work to do, in perfectly balanced GPUs.")
@_amount("--weights-gb", "What a GPU can give to expert weights. [default: 40]")
@flags.path_option("--out", metavar="PLOT.html", help="A plot that needs no network.")
@flags.score_on("the last quarter, if there is one")
@_amount("--gpu-tokens", "In a step, for each GPU. [default: as measured, or 32]")
@_costs
@flags.selection()
@flags.as_json
def sweep(
    selection: Selection,
    gpus: str | None,
    spare: str | None,
    gpu_tokens: float | None,
    out: Path | None,
    score_on: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Plan for several numbers of GPUs, and say which to buy."""
    from moescope_collector.analysis import placement
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.plan import sweep_table
    from moescope_collector.cli.outputs.writing import check_targets, write_all

    check_targets([out], keep=[selection.file, score_on])
    costs = placement.Costs(**{name: options.pop(name, None) for name in asdict(placement.Costs())})
    sizes = _numbers(gpus or "", "--gpus"), _numbers(spare or "", "--spare")
    history, serving, later = _load(selection, score_on)
    with progress("Planning") as bar:
        result = placement.sweep(
            history,
            *sizes,
            gpu_tokens=serving.gpu_tokens if gpu_tokens is None else gpu_tokens,
            later=later,
            costs=costs.or_else(serving.costs),
            progress=lambda each: bar.track(each, len(each)),
            **options,
        )
    if out:
        from moescope_collector.cli.outputs.sweep_plot import sweep_page

        write_all({out: sweep_page(result).encode()})
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        show(sweep_table(result, out))


def _load(selection: Selection, score_on: Path | None) -> tuple["History", "Serving", "History | None"]:
    """The traffic, what telemetry knows of the replica, and the later traffic."""
    from moescope_collector.analysis.placement.serving import Serving

    routing, serving = selection.routing(), Serving()
    later = score_on and Selection(file=score_on, experts=selection.experts).routing(max_spans=1)
    print_notes(*routing.notes, *(later.notes if later else ()))
    if selection.file is None:
        if selection.model is None:  # in a fleet of several, it may be another one each time
            print_notes(f"This is for {routing.model}, the model that was active last (see --model).")
        asked = replace(selection, model=routing.model, revision=routing.revision).in_store()
        asked["experts"] = routing.history.counts.shape[2]
        serving = Serving(**selection.client().record("/api/plans/serving", "replica", **asked))
    return routing.history, serving, later.history if later else None


def _numbers(text: str, option: str) -> list[int]:
    try:
        return [int(each) for each in text.replace(",", " ").split()]
    except ValueError:
        raise UserError(f"{option} must be whole numbers with commas between them, not {text!r}.") from None
