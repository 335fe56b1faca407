"""Two stretches of routing side by side, as JSON values and for the terminal."""

from datetime import UTC, datetime
from typing import Any

from moescope_collector.analysis.compare import compare
from moescope_collector.analysis.divergence import GATE_SUMS, GATED_PICKS, PICKS, Tally, entropy, shares
from moescope_collector.analysis.history import FIRST_DATE_S
from moescope_collector.analysis.rules.experts import largest_moves
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_collector.analysis.spans import Routing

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


def report(
    before: Routing, now: Routing, replicas: tuple[str | None, str | None], limit: int
) -> dict[str, Any]:
    result = compare(before.history, now.history)
    difference, excess = result.difference, result.excess
    if excess is None:
        verdict = "unknown"
    elif excess <= 1:
        verdict = "same"
    else:
        verdict = "different" if difference.bits >= Thresholds().drift_bits else "slightly different"
    return {
        "verdict": verdict,
        "differs": None if excess is None else excess > 1,
        "bits": difference.bits,
        "noise_bits": difference.bits / excess if excess else None,
        "gate_shift": difference.gate_shift,
        "before": _side(before, result.before) | {"replica": replicas[0]},
        "now": _side(now, result.now) | {"replica": replicas[1]},
        "layers": [
            {"layer": layer, "bits": bits}
            for layer, bits in zip(result.layer_ids.tolist(), difference.layer_bits.tolist(), strict=True)
        ],
        "moves": [move._asdict() for move in largest_moves(result.layer_ids, difference, limit)],
        "notes": list(dict.fromkeys(before.notes + now.notes)),
    }


def print_report(answer: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    sides = Table("", "Before", "Now", box=box.SIMPLE_HEAD)
    for name, (heading, form) in ROWS.items():
        if any(values := [answer[side][name] for side in ("before", "now")]):
            sides.add_row(heading, *(Text(form.format(value) if value else "-") for value in values))
    moves = Table(box=box.SIMPLE_HEAD, title="The experts that moved most", title_justify="left")
    for heading in ("Layer", "Expert", "Share before", "Share now"):
        moves.add_column(heading, justify="right")
    for move in answer["moves"]:
        moves.add_row(str(move["layer"]), str(move["expert"]), f"{move['before']:.2%}", f"{move['now']:.2%}")
    worst = max(answer["layers"], key=lambda layer: float(layer["bits"]))
    size = f"Divergence: {answer['bits']:.2g} bits, most in layer {worst['layer']} ({worst['bits']:.2g})."
    if answer["noise_bits"]:
        size += f" Noise explains up to {answer['noise_bits']:.2g}."
    if answer["gate_shift"]:
        size += f" Gate scores moved by {answer['gate_shift']:.1%}."
    notes = (Text(note, "yellow") for note in answer["notes"])
    for part in (Text(VERDICTS[answer["verdict"]], "bold"), Text(size), *notes, sides, moves):
        Console().print(part)


def _side(routing: Routing, total: Tally) -> dict[str, Any]:
    start_s, gated = routing.history.starts_s[0], total[GATED_PICKS].sum()
    return {
        "model": routing.model,
        "revision": routing.revision,
        "from": f"{datetime.fromtimestamp(start_s, UTC):%Y-%m-%d %H:%M:%S}"
        if start_s > FIRST_DATE_S
        else None,
        "picks": round(total[PICKS].sum()),
        "entropy_bits": float(entropy(shares(total[PICKS])).mean()),
        "gate_score": float(total[GATE_SUMS].sum() / gated) if gated else None,
    }
