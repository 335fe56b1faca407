"""Tiers as JSON, as CSV and for the terminal."""

import csv
import io
from typing import Any

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from moescope_collector.analysis.spans import Routing
from moescope_collector.analysis.tiers import COLD, TIERS, Tiers, Traffic

NO_LATER = (
    "There is no later traffic to score on: this is one total. These shares are of the traffic that the "
    "tiers were chosen from, which flatters them. Give another recording with --later FILE."
)
CAUTION = (
    "Cold does not mean unneeded: other traffic may depend on these experts. Keep every expert available, "
    "and check the model's quality after any change."
)
BY = {"tokens": "tokens", "gate": "gate mass", "both": "tokens and gate mass"}
COLUMNS = {
    "experts": ("Experts", "{:,}"),
    "expert_share": ("Of all", "{:.1%}"),
    "token_share": ("Tokens", "{:.1%}"),
    "gate_share": ("Gate mass", "{:.1%}"),
    "later_token_share": ("Later tokens", "{:.1%}"),
    "later_gate_share": ("Later gate mass", "{:.1%}"),
}


def tiers_report(tiers: Tiers, routing: Routing, scored_on: str | None, notes: list[str]) -> dict[str, Any]:
    now, later = tiers.chosen_from, tiers.later
    counts = np.bincount(tiers.tier.ravel(), minlength=len(TIERS))
    figures = {
        "experts": counts.tolist(),
        "expert_share": (counts / counts.sum()).tolist(),
        "token_share": tiers.shares(now.tokens),
        "gate_share": tiers.shares(now.gate_mass),
        "later_token_share": tiers.shares(later.tokens if later else None),
        "later_gate_share": tiers.shares(later.gate_mass if later else None),
    }
    return {
        "model": routing.model,
        "revision": routing.revision,
        "experts": tiers.tier.shape[1],
        "by": tiers.by,
        "picks": round(now.tokens.sum()),
        "later": later and _later(tiers, later) | {"source": scored_on},
        "tiers": {name: {key: figures[key][tier] for key in figures} for tier, name in enumerate(TIERS)},
        "notes": [*notes, *([] if later else [NO_LATER]), CAUTION],
        "layers": [
            {"layer": layer} | {name: order[row[order] == tier].tolist() for tier, name in enumerate(TIERS)}
            for layer, row, order in zip(tiers.layer_ids.tolist(), tiers.tier, tiers.order, strict=True)
        ],
    }


def _later(tiers: Tiers, later: Traffic) -> dict[str, Any]:
    cold_shares = tiers.layer_shares(later.tokens, COLD)
    return {
        "picks": round(later.tokens.sum()),
        "cold_experts_picked": int(np.count_nonzero(later.tokens[tiers.tier == COLD])),
        "worst_layer": int(tiers.layer_ids[cold_shares.argmax()]),
        "worst_layer_cold_share": float(cold_shares.max()),
    }


def tiers_csv(tiers: Tiers) -> str:
    """A row for each expert, with its rank in its layer."""
    now, later, text = tiers.chosen_from, tiers.later, io.StringIO()
    grids = {
        "tokens": now.tokens,
        "gate_mass": now.gate_mass,
        "later_tokens": later.tokens if later else None,
        "later_gate_mass": later.gate_mass if later else None,
    }
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["layer_idx", "expert_idx", "tier", "rank", *grids])
    for row, layer in enumerate(tiers.layer_ids.tolist()):
        for rank, expert in enumerate(tiers.order[row].tolist()):
            values = ("" if grid is None else f"{grid[row, expert]:.15g}" for grid in grids.values())
            writer.writerow([layer, expert, TIERS[tiers.tier[row, expert]], rank, *values])
    return text.getvalue()


def tiers_table(report: dict[str, Any]) -> RenderableType:
    """Names go in as `Text`, never as markup."""
    shown = {key: column for key, column in COLUMNS.items() if report["tiers"]["hot"][key] is not None}
    table = Table("Tier", box=box.SIMPLE_HEAD)
    for heading, _ in shown.values():
        table.add_column(heading, justify="right")
    for name, figures in report["tiers"].items():
        table.add_row(name, *(form.format(figures[key]) for key, (_, form) in shown.items()))
    shape = f"{len(report['layers'])} layers of {report['experts']} experts"
    source = f"Chosen from {report['picks']:,} picks over {shape}"
    findings = []
    if later := report["later"]:
        source += f", and scored on {later['picks']:,} in {later['source']}"
        if cold := report["tiers"]["cold"]["experts"]:
            findings.append(
                f"Later traffic picked {later['cold_experts_picked']:,} of the {cold:,} cold experts. "
                f"They took the most in layer {later['worst_layer']}: "
                f"{later['worst_layer_cold_share']:.1%} of its tokens."
            )
    return Group(
        Text(f"Tiers of {report['model']}, by {BY[report['by']]}", "bold"),
        Text(f"{source}."),
        table,
        *map(Text, findings),
        *(Text(note, "yellow" if note == NO_LATER else "dim") for note in report["notes"]),
    )
