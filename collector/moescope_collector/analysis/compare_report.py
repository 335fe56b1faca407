"""The answer of `moescope compare`, as JSON values."""

from datetime import UTC, datetime
from typing import Any

from moescope_collector.analysis.compare import compare
from moescope_collector.analysis.divergence import GATE_SUMS, GATED_PICKS, PICKS, Tally, entropy, shares
from moescope_collector.analysis.history import FIRST_DATE_S
from moescope_collector.analysis.rules.experts import largest_moves
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_collector.analysis.spans import Routing


def compare_report(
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
