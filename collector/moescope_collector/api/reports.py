"""The stored routing behind `moescope hot`."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from moescope_collector.analysis.hot import RoutingReport, heatmap, hot_report, score_on_later
from moescope_collector.analysis.load import ExpertLoad
from moescope_collector.analysis.spans import total
from moescope_collector.analysis.variants import choose_variant, left_out
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import CLOCKS_AHEAD_S, read_variant, variants

MAX_NOTES = 5
SCORING_SPANS = 8  # enough to find two halves


def routing_report(
    store: Store,
    model: str | None,
    last_s: float,
    limit: int,
    *,
    with_heatmap: bool,
    with_later: bool = False,
    revision: str | None = None,
    phase: str | None = None,
    until: int | None = None,
) -> RoutingReport:
    """For the named model, or else the one that was active last."""
    store.rollups.catch_up()
    store.rollups.watch()  # whoever asks once tends to ask again, and then need not wait
    now_s = time.time()
    since = int(max(0, (now_s if until is None else until) - last_s))
    until = int(now_s) + CLOCKS_AHEAD_S if until is None else until
    active = variants(store, since, until + 1)
    models = list(dict.fromkeys(each.name for each in active))
    shown = choose_variant(active, model, revision)
    name = shown.name if shown else model or next(iter(models), "")
    load = history = None
    with ThreadPoolExecutor(2) as beside:  # the queries take about as long as each other
        health = beside.submit(store.database.rows, "replica_health", model=name, since=since, until=until)
        if shown and phase is None:
            whole = beside.submit(store.expert_load, name, shown.revision, shown.experts, since, until)
        if shown and (with_later or phase is not None):
            history = read_variant(store, shown, phase, since, until + 1, max_spans=SCORING_SPANS)
    if shown and phase is None:
        load = whole.result()
    elif history:  # with no latency, since a step's time covers all its phases
        load = ExpertLoad.of(total(history))
    notes = left_out(active, name, shown) + [note for replica in health.result() for note in _doubts(replica)]
    if not (shown and load and len(load.layer_ids)):
        if shown and phase is not None:
            notes.insert(0, f"{name} has no traffic of phase {phase!r}.")
        return RoutingReport(models=models, note=_joined(notes))
    return hot_report(
        load,
        limit,
        models=models,
        model=name,
        revision=shown.revision,
        age_s=max(0, round(now_s - shown.last_seen_ms / 1000, 3)),
        note=_joined(notes),
        later=score_on_later(history, limit) if history and with_later else None,
        heatmap=heatmap(load) if with_heatmap else None,
    )


def _doubts(replica: dict[str, Any]) -> Iterator[str]:
    who = replica["model"] + (f" on {replica['replica']}" if replica["replica"] else "")
    if layers := replica["broken_layers"]:
        yield f"Capture broken in {layers} layers of {who}: tokens repeat one id. Those windows are left out."
    elif replica["has_repeats"]:
        yield f"Some tokens of {who} picked one expert twice. Unless its router can, the capture is broken."
    if (reporting := replica["ranks_reporting"]) < (expected := replica["ranks_expected"]):
        yield f"Incomplete: only {reporting} of {expected} ranks of {who} reported to the end."
    if problem := replica["problem"]:
        yield f"The hooks in {who} report: {problem}."
    if lost := replica["lost_picks"]:
        yield f"At least {lost:,} picks of {who} were lost on the way here."


def _joined(notes: list[str]) -> str | None:
    more = [f"And {len(notes) - MAX_NOTES} more; see moe_windows."] if len(notes) > MAX_NOTES else []
    return " ".join(notes[:MAX_NOTES] + more) or None
