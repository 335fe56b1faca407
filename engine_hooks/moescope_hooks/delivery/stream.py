"""Cuts one device's running totals into numbered windows."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_hooks.counting import totals as layout
from moescope_hooks.counting.counter import Counter
from moescope_hooks.counting.ledger import Ledger
from moescope_hooks.counting.totals import GATE_SCALE, Reading, Totals
from moescope_schema.window import Audit, Counts, Placement, Scores, Source, Status, Window
from moescope_schema.wire import AUDIT_ARRAYS

HEARTBEAT_S = 10


class Stream:
    def __init__(self, ledger: Ledger, counter: Counter, source: Source) -> None:
        self._ledger = ledger
        self._counter = counter
        self._source = source
        self._sequence = 0
        self._cut_at = np.zeros(ledger.shape.size(ledger.shape.buckets), np.int64)
        self._cut_ns = time.time_ns()
        self._status = Status()
        self._heartbeat_due = time.monotonic() + HEARTBEAT_S

    def cut(self, status: Status, placements: tuple[Placement, ...], *, drain: bool) -> Window | None:
        """All that was counted since the last cut. None if there is no news and no heartbeat is due."""
        ledger = self._ledger
        reading = self._counter.read(ledger.buckets.extent, drain=drain)
        latest = self._cut_at[: len(reading)]
        reading -= latest  # in place, since fresh memory costs more than the arithmetic
        latest += reading
        grown = ledger.shape.split(reading)
        start_ns = self._cut_ns
        self._cut_ns = max(
            start_ns, time.time_ns(), *(each.since_ns for each in placements)
        )  # clocks step back

        has_picks = np.asarray(grown.cells.any(axis=(2, 3)))  # [buckets, layers]
        ran = has_picks.any(axis=0) | grown.stats.any(axis=1)
        if not (ran.any() or placements or status != self._status or time.monotonic() >= self._heartbeat_due):
            return None
        self._status, self._heartbeat_due = status, time.monotonic() + HEARTBEAT_S * 0.9  # ticks jitter
        used = np.flatnonzero(has_picks.any(axis=1) & (not self._source.mirror))
        layers = slice(None) if ran.all() else ran
        cells = grown.cells[_as_slice_if_unbroken(used)][:, layers]
        grown = Totals(grown.stats[layers], grown.slot_counts[layers], grown.extras[layers], cells)
        labels = ledger.buckets.labels()
        self._sequence += 1
        return Window(
            source=self._source,
            sequence=self._sequence - 1,
            start_ns=start_ns,
            end_ns=self._cut_ns,
            top_k=ledger.top_k,
            shared_experts=ledger.shape.shared_experts,
            status=status,
            placements=placements,
            buckets=tuple(labels[bucket] for bucket in used.tolist()),
            layer_ids=np.array(list(ledger.rows), np.uint16)[layers],
            audit=Audit(*_unsigned(grown.stats.T[: len(AUDIT_ARRAYS)])),
            slot_counts=None if self._source.mirror else _if_any(grown.slot_counts),
            **_cells(grown),
            **_times(grown),
            **_router(grown, biases=ledger.shape.split(latest).extras[layers, layout.BIAS]),
        )


def _as_slice_if_unbroken(indices: NDArray[np.intp]) -> NDArray[np.intp] | slice:
    """A slice selects without copying."""
    is_unbroken = len(indices) and indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if is_unbroken else indices


def _cells(grown: Totals[Reading]) -> dict[str, Any]:
    gate_sums = grown.cells[:, :, layout.GATE_SUM].astype(np.float32)
    gate_sums /= np.float32(GATE_SCALE)
    gate_sums[:, grown.stats[:, layout.UNGATED_STEPS] > 0] = np.nan
    return {
        "counts": _unsigned(grown.cells[:, :, layout.PICKS]),
        "gate_sums": gate_sums,
        "drops": _if_any(grown.cells[:, :, layout.DROPS]),
    }


def _times(grown: Totals[Reading]) -> dict[str, Any]:
    """A lane's timed steps stand for all of its steps, so `time_ns` is scaled to give that weighted mean."""
    lanes = grown.stats[:, layout.EAGER :].reshape(-1, 3, layout.LANE).T  # [columns, lanes, layers]
    steps, time_ns = lanes[layout.STEPS], lanes[layout.TIME_NS]
    timed_steps = np.minimum(lanes[layout.TIMED_STEPS], steps)  # a reading may fall between the two
    weights = steps * (timed_steps > 0)
    mean_ns = (time_ns / np.maximum(timed_steps, 1) * weights).sum(axis=0) / np.maximum(
        weights.sum(axis=0), 1
    )
    return {
        "steps": _unsigned(steps.sum(axis=0)),
        "timed_steps": _unsigned(timed_steps.sum(axis=0)),
        "time_ns": (mean_ns * timed_steps.sum(axis=0)).round().astype(np.uint64),
        "expert_time_ns": _if_any(grown.extras[:, layout.EXPERT_TIME_NS]),
    }


def _router(grown: Totals[Reading], biases: Reading) -> dict[str, Any]:
    return {
        "router_probabilities": _means(
            grown.extras[:, layout.PROBABILITY_SUM], grown.stats[:, layout.PROBABILITY_TOKENS]
        ),
        "router_biases": _means(biases, np.minimum(grown.stats[:, layout.BIAS_STEPS], 1)),
    }


def _means(sums: Reading, counts: Reading) -> Scores | None:
    """Fixed-point `[layers, experts]` over `[layers]`. NaN where the count is 0; None if all are."""
    if not counts.any():
        return None
    means: Scores = (sums / np.where(counts > 0, counts * GATE_SCALE, np.nan)[:, None]).astype(np.float32)
    return means


def _unsigned(counts: Reading) -> Counts:
    return counts.view(np.uint64)


def _if_any(counts: Reading) -> Counts | None:
    return _unsigned(counts) if counts.any() else None
