"""Two stretches of routing side by side."""

from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from moescope_collector.cli.display import figures_table

VERDICTS = {
    "different": "They differ by more than noise.",
    "slightly different": "They differ by more than noise, but by less than a drift alert needs.",
    "same": "They differ by no more than noise.",
    "unknown": "Their noise cannot be measured: that takes four windows on one side, or three on each.",
}
ROWS = {
    "model": ("Model", "{}"),
    "revision": ("Revision", "{}"),
    "replica": ("Replica", "{}"),
    "from": ("From (UTC)", "{}"),
    "picks": ("Picks", "{:,}"),
    "entropy_bits": ("Entropy (bits)", "{:.3f}"),
    "gate_score": ("Mean gate score", "{:.4f}"),
}
MOVES = {
    "layer": ("Layer", "{}"),
    "expert": ("Expert", "{}"),
    "before": ("Share before", "{:.2%}"),
    "now": ("Share now", "{:.2%}"),
}


def comparison(answer: dict[str, Any]) -> RenderableType:
    sides = Table("", "Before", "Now", box=box.SIMPLE_HEAD)
    for name, (heading, form) in ROWS.items():
        if any(values := [answer[side][name] for side in ("before", "now")]):
            sides.add_row(heading, *(Text(form.format(value) if value else "-") for value in values))
    worst = max(answer["layers"], key=lambda layer: float(layer["bits"]))
    size = f"Divergence: {answer['bits']:.2g} bits, most in layer {worst['layer']} ({worst['bits']:.2g})."
    if answer["noise_bits"]:
        size += f" Noise explains up to {answer['noise_bits']:.2g}."
    if answer["gate_shift"]:
        size += f" Gate scores moved by {answer['gate_shift']:.1%}."
    return Group(
        Text(VERDICTS[answer["verdict"]], "bold"),
        Text(size),
        *(Text(note, "yellow") for note in answer["notes"]),
        sides,
        Text("The experts that moved most"),
        figures_table(MOVES, answer["moves"]),
    )
