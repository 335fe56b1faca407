"""What share of the traffic each tier takes."""

from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from moescope_collector.analysis.tiers_report import NO_LATER
from moescope_collector.cli.display import figures_table

BY = {"tokens": "tokens", "gate": "gate mass", "both": "tokens and gate mass"}
COLUMNS = {
    "tier": ("Tier", "{}"),
    "experts": ("Experts", "{:,}"),
    "expert_share": ("Of all", "{:.1%}"),
    "token_share": ("Tokens", "{:.1%}"),
    "gate_share": ("Gate mass", "{:.1%}"),
    "later_token_share": ("Later tokens", "{:.1%}"),
    "later_gate_share": ("Later gate mass", "{:.1%}"),
}


def tiers_table(report: dict[str, Any], out: Path | None) -> RenderableType:
    rows = [{"tier": name} | figures for name, figures in report["tiers"].items()]
    table = figures_table({key: how for key, how in COLUMNS.items() if rows[0][key] is not None}, rows)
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
        Text(
            f"Each expert's tier is in {out}." if out else "For each expert's tier, add --out FILE or --json."
        ),
    )
