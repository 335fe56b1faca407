"""The answer of `moescope tiers`, as JSON values and as CSV."""

import csv
import io
from typing import Any, Literal

import numpy as np

from moescope_collector.analysis.spans import Routing, earlier_and_later, total
from moescope_collector.analysis.tiers import COLD, TIERS, Size, Tiers, Traffic, make_tiers
from moescope_collector.errors import UserError

NO_LATER = (
    "There is no later traffic to score on: this is one total. These shares are of the traffic that the "
    "tiers were chosen from, which flatters them. Give another recording with --score-on FILE."
)
CAUTION = (
    "Cold does not mean unneeded: other traffic may depend on these experts. Keep every expert available, "
    "and check the model's quality after any change."
)


def score_tiers(
    routing: Routing,
    later: Routing | None,
    hot: Size,
    cold: Size,
    by: Literal["tokens", "gate", "both"] | None,
) -> tuple[Tiers, dict[str, Any]]:
    """The tiers and their report. With no `later`, they come from the earlier half, if there is one."""
    span, later_span, scored_on, notes = total(routing.history), None, None, routing.notes
    if later is not None:
        later_span, scored_on, notes = total(later.history), "the later file", notes + later.notes
        if np.array_equal(span.counts, later_span.counts):
            raise UserError(
                "The later file holds the same counts that the tiers are chosen from. Give other traffic."
            )
    elif halves := earlier_and_later(routing.history):
        span, later_span, scored_on = total(halves[0]), total(halves[1]), "the later half"
    tiers = make_tiers(span, later_span, hot, cold, by)
    return tiers, _report(tiers, routing, scored_on, list(dict.fromkeys(notes)))


def _report(tiers: Tiers, routing: Routing, scored_on: str | None, notes: list[str]) -> dict[str, Any]:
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
