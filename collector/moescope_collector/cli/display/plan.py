"""A plan's report, and a sweep."""

from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from moescope_collector.analysis.placement.advice import Report
from moescope_collector.analysis.placement.sizes import Sweep

SWEEP_COLUMNS = {
    "gpus": ("GPUs", "{}"),
    "slots": ("Slots", "{}"),
    "spare": ("Spare", "{}"),
    "weights_gb": ("GB a GPU", "{:,.1f}"),
    "planned": ("Balance", "{:.3f}"),
    "later": ("Later", "{:.3f}"),
    "per_step": ("In a step", "{:.3f}"),
    "useful_gpus": ("Useful GPUs", "{:.1f}"),
    "price_per_useful_hour": ("Price of one", "{:,.2f}"),
}
STARRED = "* The fewest spare slots that are about the best for that many GPUs."
USEFUL = "Useful GPUs are an estimate: those bought, less the time spent waiting for the busiest."


def plan_table(report: Report, out: Path | None, vllm_out: Path | None) -> RenderableType:
    geometry = report.geometry
    table = Table("Balance", box=box.SIMPLE_HEAD)
    headings = ("Default", "Planned") if report.verdict == "new plan" else ("Before", "After", "From scratch")
    for heading in headings:
        table.add_column(heading, justify="right")
    step = f"In a step of {report.step_tokens:,} tokens" + (" (assumed)" if report.is_step_assumed else "")
    rows = {
        "On the traffic planned from": report.planned,
        "On later traffic": report.later,
        step: report.per_step,
    }
    for name, balances in rows.items():
        if balances:
            table.add_row(name, *(f"{value:.3f}" for value in astuple(balances)[: len(headings)]))
    within = f", {geometry.groups} groups within {geometry.nodes} nodes" if geometry.nodes > 1 else ""
    return Group(
        Text.assemble((f"{report.verdict.capitalize()}. ", "bold"), report.reason),
        Text(
            f"{report.moe_layers} MoE layers of {report.experts} experts, in {geometry.slots} slots "
            f"on {geometry.gpus} GPUs{within}"
        ),
        table,
        *map(Text, _consequences(report)),
        *map(Text, _files(report, out, vllm_out)),
        *(Text(note, "dim") for note in report.notes),
    )


def _consequences(report: Report) -> Iterator[str]:
    if report.verdict == "do nothing":
        return
    if report.moves is not None:
        slots = report.moe_layers * report.geometry.slots
        size = "give --expert-mb for bytes" if report.bytes_to_move is None else decimal(report.bytes_to_move)
        yield f"To move: {report.moves:,} of {slots:,} slots ({report.moves / slots:.1%}), {size}."
    if not (saved := report.savings):
        yield "For an estimate of GPU-hours and money saved, give --moe-share and --gpu-price."
        return
    money = (
        " (give --gpu-price for money)"
        if saved.money_per_day is None
        else f", worth {saved.money_per_day:,.2f}"
    )
    yield (
        f"Estimate: {saved.gpu_hours_per_day:,.1f} GPU-hours saved a day on each replica{money}. That is "
        f"{saved.share_of_time:.1%} of its time, of which MoE layers take {saved.moe_share:.1%}."
    )
    if report.verdict == "new plan":
        yield "The saving is over the default layout. A replica that already has a plan gains less."
    if report.later is None:
        yield "There was no later traffic to score on, so expect less. --score-on takes some."


def _files(report: Report, out: Path | None, vllm_out: Path | None) -> Iterator[str]:
    geometry = report.geometry
    if out:
        yield (
            f"Wrote {out}. For SGLang: --init-expert-location {out} --ep-size {geometry.gpus} "
            f"--ep-num-redundant-experts {geometry.slots - report.experts}"
        )
        if out.suffix != ".json":
            yield "SGLang reads it only under a name that ends in .json."
    if vllm_out:
        yield f"Wrote {vllm_out}, vLLM's initial_placement. In 0.36, only DeepSeek-V4.1 on ROCm takes one."
    if not (out or vllm_out or report.verdict == "do nothing"):
        yield "To write the plan, give --out."


def sweep_table(sweep: Sweep, out: Path | None) -> RenderableType:
    columns = {key: how for key, how in SWEEP_COLUMNS.items() if getattr(sweep.sizes[0], key) is not None}
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading, _ in columns.values():
        table.add_column(heading, justify="right")
    table.add_column()
    marks = [
        "buy" if size == sweep.best else "*" if size.is_best_spare else "" if size.fits else "no fit"
        for size in sweep.sizes
    ]
    for size, mark in zip(sweep.sizes, marks, strict=True):
        cells = (form.format(getattr(size, key)) for key, (_, form) in columns.items())
        table.add_row(*cells, mark, style="bold" if size == sweep.best else None if size.fits else "dim")
    notes = [*[STARRED] * ("*" in marks), USEFUL, *sweep.notes]
    return Group(
        Text(sweep.answer, "bold"),
        table,
        Text(f"Wrote {out}." if out else "For a plot, give --out PLOT.html."),
        *(Text(note, "dim") for note in notes),
    )
