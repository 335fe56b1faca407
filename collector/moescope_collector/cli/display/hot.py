"""The hottest experts."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from moescope_collector.cli.display import figures_table

COLUMNS = {
    "layer": ("Layer", "{}"),
    "expert": ("Expert", "{}"),
    "tokens": ("Tokens", "{:,.15g}"),
    "share": ("Share", "{:.1%}"),
    "ratio": ("x mean", "{:.2f}"),
    "gate_score": ("Gate score", "{:.3f}"),
    "latency_us": ("Latency (us)", "{:,.1f}"),
}
ESTIMATE = "Latency is an estimate: the layer's time per step, shared out by tokens."
MEASURED = "Latency is measured for each expert, per call."
LATER = (
    "The {listed} hottest of the earlier half took {earlier_share:.2%} of its picks, and {later_share:.2%} "
    "of the later half's ({even_share:.2%} if load were even); {still_listed} stayed among the hottest."
)
FIRST_STEP = "A hooked model shows about 10 s after its first traffic. With none, try `moescope demo`."
NO_LATER = "There is no later traffic to score this list on."


def hot_table(report: dict[str, Any], period: str) -> RenderableType:
    others = ", ".join(name for name in report["models"] if name != report["model"])
    if report["model"] is None and report["note"]:
        return Text(f"There is no routing to show {period}. {report['note']}")
    if report["model"] is None and others:
        return Text(f"That model has no routing {period}. These do: {others}.")
    if report["model"] is None:
        return Text(f"No routing was recorded {period}. {FIRST_STEP}")

    estimated = {} if report["latency_is_measured"] else {"latency_us": ("Latency (us, est.)", "{:,.1f}")}
    notes = [
        LATER.format_map(report["later"]) if report.get("later") else NO_LATER,
        MEASURED if report["latency_is_measured"] else ESTIMATE,
        others and f"Other models (see --model): {others}",
    ]
    of = report["revision"] and f", revision {report['revision']}"
    return Group(
        Text(f"Hottest experts of {report['model']} {period}", "bold"),
        Text(f"{report['picks']:,} picks over {report['layers']} layers of {report['experts']} experts{of}"),
        *([Text(report["note"], "yellow")] if report["note"] else []),
        figures_table(COLUMNS | estimated, report["hot"]),
        *(Text(note, "dim") for note in notes if note),
    )
