"""`moescope plan` and `moescope sweep`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moescope_collector.cli.options import AsJson, Model, Phase, Revision, Until, collector, time_range
from moescope_collector.cli.sources import DEFAULT_LAST, Experts, File, LastOrAll, load_history, load_routing
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.analysis.history import History
    from moescope_collector.analysis.placement.serving import Serving

commands = typer.Typer()

Replica = Annotated[str | None, typer.Option(help="By default, the traffic of all.")]
Groups = Annotated[int, typer.Option(help="The model's expert groups: 8 in DeepSeek-V3.")]
ScoreOn = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Later traffic. [default: the last quarter, if there is one]"),
]
TopK = Annotated[int | None, typer.Option(help="Experts that a token picks. [default: as measured, or 8]")]
MoeShare = Annotated[
    float | None, typer.Option(help="Of a step's time, in MoE layers, from 0 to 1. [default: as measured]")
]
GpuPrice = Annotated[float | None, typer.Option(help="Of one GPU for an hour, in any currency.")]
ExpertMb = Annotated[float | None, typer.Option(help="The weights of one expert of one layer, in MB.")]


@commands.command()
def plan(
    file: File = None,
    gpus: Annotated[int | None, typer.Option(help="[default: those of the plan in force]")] = None,
    slots: Annotated[
        int | None, typer.Option(help="Of one layer, on all GPUs together: experts plus redundant copies.")
    ] = None,
    nodes: Annotated[int, typer.Option(help="With more than one, each group stays within a node.")] = 1,
    groups: Groups = 1,
    current: Annotated[
        Path | None, typer.Option(metavar="PLAN.json", help="The plan in force. [default: from telemetry]")
    ] = None,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Ignore the plan in force.")] = False,
    max_moves: Annotated[int | None, typer.Option(help="The most slots to change, in all layers.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PLAN.json", help="For SGLang's --init-expert-location.")
    ] = None,
    vllm_out: Annotated[
        Path | None, typer.Option(metavar="PLAN.npz", help="For vLLM's initial_placement.")
    ] = None,
    layers: Annotated[
        int | None, typer.Option(help="All the model's layers, if it ends in dense ones.")
    ] = None,
    score_on: ScoreOn = None,
    hold_out: Annotated[bool, typer.Option(help="Keep the last quarter of the traffic to score on.")] = True,
    step_tokens: Annotated[
        float | None, typer.Option(help="In a step, on all GPUs. [default: as measured, or 32 for each GPU]")
    ] = None,
    top_k: TopK = None,
    moe_share: MoeShare = None,
    gpu_price: GpuPrice = None,
    expert_mb: ExpertMb = None,
    model: Model = None,
    revision: Revision = None,
    phase: Phase = None,
    replica: Replica = None,
    last: LastOrAll = None,
    until: Until = None,
    experts: Experts = None,
    as_json: AsJson = False,
) -> None:
    """Place experts on GPUs, and say whether a rebalance is worth it. `sweep` compares sizes."""
    from rich.console import Console

    from moescope_collector.analysis.placement.costs import Costs
    from moescope_collector.analysis.placement.serving import advise_replica
    from moescope_collector.cli import plan_files
    from moescope_collector.cli.plan_tables import plan_table
    from moescope_collector.files import read_plan

    plan_files.check_targets([out, vllm_out], keep=[file, score_on])
    costs = Costs(step_tokens, top_k, moe_share, gpu_price, expert_mb)
    in_force = current and read_plan(current)
    history, serving = _load(file, model, revision, phase, last, until, replica, experts)
    with Console(stderr=True).status("Planning"):
        advice = advise_replica(
            history,
            serving,
            gpus,
            slots,
            nodes=nodes,
            groups=groups,
            current=in_force,
            from_scratch=from_scratch,
            max_moves=max_moves,
            later=score_on and load_history(score_on, experts=experts, max_spans=1),
            hold_out=hold_out,
            layers=layers,
            costs=costs,
        )
    forms = ((out, plan_files.for_sglang), (vllm_out, plan_files.for_vllm))
    plan_files.write_all({path: form(advice) for path, form in forms if path})
    if as_json:
        print(json.dumps(asdict(advice.report)))
    else:
        table = plan_table(advice.report, out, vllm_out)
        Console().print(table, soft_wrap=True)  # so that flags can be copied


@commands.command()
def sweep(
    file: File = None,
    gpus: Annotated[str, typer.Option(help="Such as 16,32,72. [default: usual sizes from 2 to 144]")] = "",
    spare: Annotated[
        str,
        typer.Option(help="Slots beyond one for each expert, such as 0,32. [default: up to half as many]"),
    ] = "",
    gpus_per_node: Annotated[int | None, typer.Option(help="To keep each group within a node.")] = None,
    groups: Groups = 1,
    need: Annotated[float | None, typer.Option(help="The work to do, in perfectly balanced GPUs.")] = None,
    weights_gb: Annotated[
        float | None, typer.Option(help="What a GPU can give to expert weights. [default: 40]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PLOT.html", help="A plot that needs no network.")
    ] = None,
    score_on: ScoreOn = None,
    gpu_tokens: Annotated[
        float | None, typer.Option(help="In a step, for each GPU. [default: as measured, or 32]")
    ] = None,
    top_k: TopK = None,
    moe_share: MoeShare = None,
    gpu_price: GpuPrice = None,
    expert_mb: ExpertMb = None,
    model: Model = None,
    revision: Revision = None,
    phase: Phase = None,
    replica: Replica = None,
    last: LastOrAll = None,
    until: Until = None,
    experts: Experts = None,
    as_json: AsJson = False,
) -> None:
    """Plan for several numbers of GPUs and spare slots, and say which size to buy."""
    from rich.console import Console
    from rich.progress import track

    from moescope_collector.analysis import placement
    from moescope_collector.cli import plan_files
    from moescope_collector.cli.plan_tables import sweep_table

    plan_files.check_targets([out], keep=[file, score_on])
    costs = placement.Costs(None, top_k, moe_share, gpu_price, expert_mb)
    sizes = _numbers(gpus, "--gpus"), _numbers(spare, "--spare")
    history, serving = _load(file, model, revision, phase, last, until, replica, experts)
    result = placement.sweep(
        history,
        *sizes,
        gpus_per_node=gpus_per_node,
        groups=groups,
        gpu_tokens=serving.gpu_tokens if gpu_tokens is None else gpu_tokens,
        need=need,
        weights_gb=weights_gb,
        later=score_on and load_history(score_on, experts=experts, max_spans=1),
        costs=costs.or_else(serving.costs),
        progress=lambda each: track(
            each, "Planning", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        ),
    )
    if out:
        from moescope_collector.cli.sweep_plot import sweep_page

        plan_files.write_all({out: sweep_page(result).encode()})
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        Console().print(sweep_table(result, out))


def _load(
    file: Path | None,
    model: str | None,
    revision: str | None,
    phase: str | None,
    last: str | None,
    until: str | None,
    replica: str | None,
    experts: int | None,
) -> tuple["History", "Serving"]:
    """The planning itself runs here, and not in the collector."""
    from moescope_collector.analysis.placement.serving import Serving

    routing = load_routing(file, model, revision, phase, last, until, replica, experts=experts)
    for note in routing.notes:
        print(note, file=sys.stderr)
    if file is not None:
        return routing.history, Serving()
    since, end = time_range(last or DEFAULT_LAST, until)
    wanted = {
        "model": routing.model,
        "revision": routing.revision,
        "experts": routing.history.counts.shape[2],
    }
    wanted |= {"replica": replica, "since": since, "until": None if until is None else end}
    parameters = {name: value for name, value in wanted.items() if value is not None}
    return routing.history, Serving(**collector().json("GET", "/api/plans/serving", params=parameters))


def _numbers(text: str, option: str) -> list[int]:
    try:
        return [int(each) for each in text.replace(",", " ").split()]
    except ValueError:
        raise UserError(f"{option} must be whole numbers with commas between them, not {text!r}.") from None
