"""Looks up who and what is behind an alert that begins to fire."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.judging.lifecycle import Change
from moescope_collector.alerts.judging.monitor import Monitor
from moescope_collector.alerts.stored.evidence import Stretch, read_gpu_loads, read_spans
from moescope_collector.analysis.blame import Push, blame_requests, blame_tenants, pushes_of
from moescope_collector.analysis.divergence import Difference, tally
from moescope_collector.analysis.history import Span
from moescope_collector.analysis.rules.episodes import DROPS, firing
from moescope_collector.analysis.rules.experts import largest_moves
from moescope_collector.analysis.rules.finding import Finding, Move
from moescope_collector.analysis.rules.fleet import imbalance, slow_rank, telemetry
from moescope_collector.cache.gateway import expert_names
from moescope_collector.store.database import Database

JUST_BEFORE_S = 900
RANKS_READ = 64  # tenants and requests are in the raw rows, so of a larger fleet a sample is read
FEW_RANKS = 16  # up to so many, each period is two steps long, or it might hold too few requests
STEPS_TO_NOTICE = 6  # a change may have begun this long before its alert
STEPS_AHEAD = 3  # or this long before it became pending


class Periods(NamedTuple):
    """By the senders' clocks."""

    before_since: int
    before_until: int
    since: int
    until: int


class Causes:
    """Of the alerts of one evaluation, which share the reads."""

    def __init__(self, database: Database, monitor: Monitor, changes: Sequence[Change]) -> None:
        self._database, self._monitor = database, monitor
        self._cells = {move[:2] for _, finding in changes if finding for move in finding.moves}
        self._recent_changes, self._balance = cache(self._read_changes), cache(self._read_balance)
        self._tenant_picks = cache(self._read_tenant_picks)

    @cached_property
    def _ranks(self) -> int:
        roster, departed = self._monitor.memory.roster, self._monitor.departed
        return sum(not each.last.mirror for key, each in roster.items() if key[0] not in departed)

    @property
    def _one_rank_in(self) -> int:
        return max(1, math.ceil(self._ranks / RANKS_READ))

    def find(self, alert: Alert, finding: Finding) -> dict[str, Any]:
        """As JSON values. What is not known is left out."""
        periods = self._periods(alert)
        facts: dict[str, Any] = {"changes": self._recent_changes()}
        if finding.rule != telemetry.RULE:
            facts["balance"] = self._balance(periods)
        if finding.rule not in (telemetry.RULE, slow_rank.RULE):
            phase, moves = alert.labels.get("phase", ""), finding.moves
            if finding.rule == imbalance.RULE:
                phase, moves = self._moves(periods)
            facts["moves"] = self._named(moves)
            if moves:
                pushes = self._pushes(phase, moves, periods, by_drops=finding.rule == DROPS)
                facts |= self._culprits(pushes, periods)
        return {key: fact for key, fact in facts.items() if fact}

    def _named(self, moves: tuple[Move, ...]) -> list[dict[str, Any]]:
        """A gateway's experts are the models that it chooses between."""
        names = expert_names(self._database, self._monitor.model)
        return [
            move._asdict() | ({"name": names[move.expert]} if move.expert < len(names) else {})
            for move in moves
        ]

    def _periods(self, alert: Alert) -> Periods:
        step_s, until = self._monitor.step_s, self._monitor.memory.cursor_s
        pending_steps = math.ceil(((alert.fired_s or 0) - alert.starts_s) / step_s)
        length_s = step_s * (2 if self._ranks <= FEW_RANKS else 1)
        since = until - length_s
        before_until = until - max(STEPS_TO_NOTICE, pending_steps + STEPS_AHEAD) * step_s
        if (began_s := self._began_s(alert)) > since:  # as with short spans
            since, before_until = int(began_s), int(began_s) - 1
        return Periods(before_until - length_s, before_until, since, until)

    def _began_s(self, alert: Alert) -> float:
        """The start of the first span of a sudden change of routing; 0 for any other alert."""
        routed = self._monitor.memory.routed.items()
        own = (each.watch for key, each in routed if key[0] == alert.labels.get("phase", ""))
        rule = alert.labels["alertname"]
        return min((each.since_s for watch in own for each in firing(watch.episodes, rule)), default=0)

    def _read_changes(self) -> list[dict[str, Any]]:
        until = self._monitor.memory.cursor_s + self._monitor.step_s
        period = {"since": until - JUST_BEFORE_S, "until": until}
        return self._database.rows("alerts/changes", model=self._monitor.model, **period)

    def _read_balance(self, periods: Periods) -> dict[str, float]:
        """Over all replicas. The rollups may lack the last step, so now is taken from one earlier."""
        stretch = Stretch(self._monitor.model, periods.before_since, periods.until)
        found = read_gpu_loads(self._database, [stretch])[stretch.model]
        loads = {
            "before": [each for each in found if each.start_s < periods.before_until],
            "now": [each for each in found if each.start_s >= periods.since - self._monitor.step_s],
        }
        return {key: imbalance.mean_balance(own) for key, own in loads.items()} if all(loads.values()) else {}

    def _moves(self, periods: Periods) -> tuple[str, tuple[Move, ...]]:
        """For a rule that knows nothing of experts: the phase that changed most, and its largest moves."""
        spans: dict[tuple[str, int], list[Span]] = {}
        for since, until in (periods[:2], periods[2:]):
            stretch = Stretch(self._monitor.model, since, until, until - since)
            for phase, span in read_spans(self._database, [stretch])[stretch.model]:
                spans.setdefault((phase, span.counts.shape[1]), []).append(span)
        changes = [
            (phase, pair[0].layer_ids, Difference.between(*map(tally, pair)))
            for (phase, _), pair in spans.items()
            if len(pair) == 2 and np.array_equal(pair[0].layer_ids, pair[1].layer_ids)
        ]
        real = [change for change in changes if change[2].bits > self._monitor.thresholds.drift_bits]
        if not real:  # the placement changed, and the traffic did not
            return "", ()
        phase, layer_ids, difference = max(real, key=lambda change: change[2].bits)
        return phase, largest_moves(layer_ids, difference)

    def _read_tenant_picks(self, periods: Periods, cells: tuple[tuple[int, int], ...]) -> pa.Table:
        return self._database.read(
            "alerts/tenant_picks",
            model=self._monitor.model,
            one_rank_in=self._one_rank_in,
            layers=[layer for layer, _ in cells],
            experts=[expert for _, expert in cells],
            **periods._asdict(),
        )

    def _pushes(self, phase: str, moves: tuple[Move, ...], periods: Periods, *, by_drops: bool) -> list[Push]:
        cells = tuple(sorted(self._cells | {move[:2] for move in moves}))
        table = self._tenant_picks(periods, cells)
        table = table.filter(pc.equal(table["phase"], phase))
        own = [cells.index(move[:2]) for move in moves]
        expert_picks, layer_picks, layer_drops = (  # each [rows, moves]
            pc.list_flatten(table[name]).to_numpy().reshape(-1, len(cells))[:, own].astype(np.float64)
            for name in ("expert_picks", "layer_picks", "layer_drops")
        )
        pushes = layer_drops.sum(axis=1) if by_drops else pushes_of(moves, expert_picks, layer_picks)
        labels = (table[name].to_pylist() for name in ("is_now", "tenant", "request_id"))
        return list(map(Push, *labels, layer_picks.sum(axis=1).tolist(), pushes.tolist()))

    def _culprits(self, pushes: list[Push], periods: Periods) -> dict[str, Any]:
        time_ratio = (periods.until - periods.since) / (periods.before_until - periods.before_since)
        tenants = blame_tenants(pushes, time_ratio)
        has_names = any(each.tenant for each in pushes)
        return {
            "tenants": [
                {key: fact for key, fact in each._asdict().items() if key != "request_id"}
                for each in tenants
                if has_names
            ],
            "requests": [each._asdict() for each in blame_requests(pushes, tenants)],
            "one_rank_in": self._one_rank_in if self._one_rank_in > 1 else None,
        }
