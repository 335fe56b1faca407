"""Looks up who and what is behind an alert that begins to fire."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.judging.monitor import Monitor
from moescope_collector.alerts.stored.evidence import read_gpu_loads, read_spans
from moescope_collector.analysis.blame import Push, blame_requests, blame_tenants
from moescope_collector.analysis.divergence import Difference, tally
from moescope_collector.analysis.history import Span
from moescope_collector.analysis.rules.episodes import firing
from moescope_collector.analysis.rules.experts import largest_moves
from moescope_collector.analysis.rules.finding import Finding, Move
from moescope_collector.analysis.rules.fleet import imbalance, slow_rank, telemetry
from moescope_collector.cache.gateway import expert_names
from moescope_collector.store.database import Database

JUST_BEFORE_S = 900
RANKS_READ = 64  # tenants and requests are in the raw rows, so of a larger fleet a sample is read
STEPS_NOW = STEPS_BEFORE = 2
STEPS_TO_NOTICE = 6  # a change may have begun this long before its alert
STEPS_AHEAD = 3  # or this long before it became pending


class Periods(NamedTuple):
    """By the senders' clocks."""

    before_since: int
    before_until: int
    since: int
    until: int


class Causes:
    def __init__(self, database: Database, monitor: Monitor) -> None:
        self._database, self._monitor = database, monitor
        # The alerts of one evaluation share these.
        self._recent_changes, self._balance = cache(self._read_changes), cache(self._read_balance)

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
            facts |= (
                self._culprits(phase, moves, periods, by_drops=finding.rule == "TokenDrops") if moves else {}
            )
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
        since = until - STEPS_NOW * step_s
        before_until = until - max(STEPS_TO_NOTICE, pending_steps + STEPS_AHEAD) * step_s
        if (began_s := self._began_s(alert)) > since:  # as with short spans
            since, before_until = int(began_s), int(began_s) - 1
        return Periods(before_until - STEPS_BEFORE * step_s, before_until, since, until)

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
        found = read_gpu_loads(self._database, self._monitor.model, periods.before_since, periods.until)
        loads = {
            "before": [each for each in found if each.start_s < periods.before_until],
            "now": [each for each in found if each.start_s >= periods.since - self._monitor.step_s],
        }
        return {key: imbalance.mean_balance(own) for key, own in loads.items()} if all(loads.values()) else {}

    def _moves(self, periods: Periods) -> tuple[str, tuple[Move, ...]]:
        """For a rule that knows nothing of experts: the phase that changed most, and its largest moves."""
        spans: dict[tuple[str, int], list[Span]] = {}
        for since, until in (periods[:2], periods[2:]):
            for phase, span in read_spans(self._database, self._monitor.model, since, until, until - since):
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

    def _culprits(
        self, phase: str, moves: tuple[Move, ...], periods: Periods, *, by_drops: bool
    ) -> dict[str, Any]:
        monitor = self._monitor
        ranks = sum(
            not each.last.mirror
            for key, each in monitor.memory.roster.items()
            if key[0] not in monitor.departed
        )
        one_rank_in = max(1, math.ceil(ranks / RANKS_READ))
        rows = self._database.rows(
            "alerts/pushes",
            model=monitor.model,
            phase=phase,
            one_rank_in=one_rank_in,
            layers=[move.layer for move in moves],
            experts=[move.expert for move in moves],
            weights=[(move.now - move.before) / (move.now + move.before) for move in moves],
            usual=[move.before for move in moves],
            **periods._asdict(),
        )
        pushes = [
            Push(
                bool(row["is_now"]),
                row["tenant"],
                row["request_id"],
                row["picks"],
                row["drops" if by_drops else "push"],
            )
            for row in rows
        ]
        tenants = blame_tenants(pushes, (periods.until - periods.since) / (STEPS_BEFORE * monitor.step_s))
        has_names = any(each.tenant for each in pushes)
        return {
            "tenants": [
                {key: fact for key, fact in each._asdict().items() if key != "request_id"}
                for each in tenants
                if has_names
            ],
            "requests": [each._asdict() for each in blame_requests(pushes, tenants)],
            "one_rank_in": one_rank_in if one_rank_in > 1 else None,
        }
