"""Runs every built-in rule over one model, step by step. It has no clock and no store of its own.

A step is a span of 10 seconds, or several where windows are longer. It is judged once, when it is complete.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.judging.lifecycle import RECOVERED, Sighting
from moescope_collector.alerts.judging.memory import Memory, Routed
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.analysis.history import History, Span
from moescope_collector.analysis.rules import routing
from moescope_collector.analysis.rules.drift import DriftScore
from moescope_collector.analysis.rules.episodes import DROPS
from moescope_collector.analysis.rules.fleet import imbalance, senders, slow_rank, telemetry
from moescope_collector.analysis.rules.fleet.imbalance import BalanceWatch, GpuLoad
from moescope_collector.analysis.rules.fleet.senders import SPAN_S, Report
from moescope_collector.analysis.rules.thresholds import Thresholds

NO_DATA_S = 300  # or three steps: then a finding is too old to stand
DEAF_S = 30  # a longer time between two looks is an outage of our own
KEEP_SENDERS_S = 1800  # after they have left; longer than any look back, which would bring them in again
KEEP_BASELINES_S = 30 * 86_400  # of a phase or shape that has no traffic while others do
MAX_STEPS_BEHIND = 60  # that the GPU rollups may be
NO_DATA = "There is no usable traffic to judge."

Guard = Callable[[str], AbstractContextManager[None]]  # runs a rule, and decides what its failure means


class Score(NamedTuple):
    model: str
    phase: str
    start_s: float
    layer_ids: list[int]
    drift: DriftScore


class Monitor:
    def __init__(
        self,
        model: str,
        memory: Memory,
        settings: AlertSettings,
        pinned: Callable[[str], History | None] = lambda phase: None,
        guard: Guard = lambda rule: nullcontext(),
    ) -> None:
        self.model, self.memory = model, memory
        self.thresholds = Thresholds(**settings.thresholds)
        self._pinned, self._guard = pinned, guard
        self._listening_s = 0.0
        self._last_words: list[Sighting] = []
        self._survey(memory.looked_s)

    def hear(self, reports: Sequence[Report], now_s: float, *, was_deaf: bool = False) -> None:
        """Takes in all reports that may be new, oldest first."""
        memory = self.memory
        if was_deaf or now_s - memory.looked_s > DEAF_S:
            self._listening_s = now_s
        memory.roster = senders.hear(memory.roster, reports, memory.looked_s, now_s)
        memory.looked_s = now_s
        self._survey(now_s)
        self._forget(now_s)
        if self.complete_until_s + DEAF_S < memory.cursor_s > now_s + DEAF_S and self.awaited:
            # It had followed a clock that is ahead, and now there is a better one.
            memory.cursor_s = int(self.complete_until_s // SPAN_S * SPAN_S)

    def _survey(self, now_s: float) -> None:
        roster = self.memory.roster
        self.step_s = senders.step_s(roster)
        self.awaited = senders.awaited(roster, self._listening_s, now_s)
        self.complete_until_s = senders.complete_until_s(self.awaited, now_s)
        self.departed = telemetry.departed(roster, self.thresholds, now_s)

    def _forget(self, now_s: float) -> None:
        memory, replicas = self.memory, telemetry.by_replica(self.memory.roster)
        for name in self.departed:
            last_s = max(self._listening_s, *(max(each.heard_s, each.last.end_s) for each in replicas[name]))
            if now_s - last_s > KEEP_SENDERS_S:
                memory.roster = {key: each for key, each in memory.roster.items() if key[0] != name}
                memory.balances.pop(name, None)
        newest_s = max((each.judged_s for each in memory.routed.values()), default=0)
        memory.routed = {k: v for k, v in memory.routed.items() if v.judged_s > newest_s - KEEP_BASELINES_S}

    @property
    def complete_steps(self) -> int:
        return max(0, int(self.complete_until_s - self.memory.cursor_s) // self.step_s)

    def judge_step(
        self,
        start_s: int,
        reports: Sequence[Report],
        spans: Sequence[tuple[str, Span]],
        loads: Sequence[GpuLoad],
    ) -> list[Score]:
        """`spans` are the routing of each phase. `loads` are the latest, which may be of an earlier step."""
        memory = self.memory
        memory.cursor_s = start_s + self.step_s
        on_time = {(each.last.replica, each.last.rank) for each in self.awaited}
        trust = telemetry.trust(
            reports, start_s, self.step_s, memory.roster, on_time, set(self.departed), memory.looked_s
        )
        if not (spans and trust):
            return []
        known = ((each, memory.roster.get((each.replica, each.rank))) for each in reports)
        heard_s = max((each.end_s + sender.lag_s for each, sender in known if sender), default=0)
        if not self._is_recent(memory.traffic_s, heard_s):  # its alerts have ended
            memory.suspects = {}
            memory.balances = {k: (BalanceWatch(w.baseline), end) for k, (w, end) in memory.balances.items()}
        memory.traffic_s = max(memory.traffic_s, heard_s)
        if trust.are_replicas_whole:
            memory.steps_for_gpus = [*memory.steps_for_gpus, (start_s, memory.cursor_s)][-MAX_STEPS_BEHIND:]
        with self._guard(slow_rank.RULE):
            memory.suspects = slow_rank.watch_ranks(memory.suspects, reports, loads, self.thresholds)
        scores = (self.judge_routing(phase, span, heard_s, trust.lost_s) for phase, span in spans)
        return [score for score in scores if score]

    def judge_routing(self, phase: str, span: Span, heard_s: float, lost_s: float = 0) -> Score | None:
        """After ranks were lost at `lost_s`, spans are left out until the rest route as the whole did."""
        key = phase, span.counts.shape[1]
        with self._guard("RoutingDrift"):
            earlier = self.memory.routed.get(key)
            watch = earlier.watch if earlier else None
            if earlier and not self._is_recent(earlier.judged_s, span.start_s):  # its alerts have ended
                watch = replace(earlier.watch, episodes=(), slow_episodes=(), successor=None)
            verdict = routing.judge(watch, span, self.thresholds, phase)
            if lost_s and not ((earlier and earlier.judged_s > lost_s) or _owes_nothing_to_loss(verdict)):
                return None
            watch = verdict.watch
            if not (watch.normals and watch.normals.is_pinned) and (history := self._pinned(phase)):
                watch = routing.pinned(watch, history)
            standing = [finding for finding in verdict.findings if not finding.is_new_normal]
            self.memory.routed[key] = Routed(watch, standing, span.start_s, heard_s)
            self._last_words += (
                Sighting(each, self.model, phase) for each in verdict.findings if each.is_new_normal
            )
            layer_ids = watch.layer_ids.tolist()
            return verdict.drift and Score(self.model, phase, span.start_s, layer_ids, verdict.drift)
        return None

    def judge_gpus(self, loads: Sequence[GpuLoad]) -> None:
        """Their rollups lag, and the latest may be partial. So a step waits until they have a later one."""
        memory, newest_s = self.memory, max((load.start_s for load in loads), default=0)
        steps = [step for step in memory.steps_for_gpus if step[1] <= newest_s]
        del memory.steps_for_gpus[: len(steps)]
        with self._guard(imbalance.RULE):
            for start_s, end_s in steps:
                replicas: dict[str, list[GpuLoad]] = {}
                for load in loads:
                    if start_s <= load.start_s < end_s:
                        replicas.setdefault(load.replica, []).append(load)
                for name, own in replicas.items():
                    watch = memory.balances[name][0] if name in memory.balances else None
                    memory.balances[name] = imbalance.watch_balance(watch, own, self.thresholds), end_s
                self._last_words += (each for each in self._imbalance() if each.finding.is_new_normal)

    def _imbalance(self) -> list[Sighting]:
        watches = {
            name: watch
            for name, (watch, end_s) in self.memory.balances.items()
            if self._is_recent(end_s, self.memory.cursor_s) and name not in self.departed
        }
        return [Sighting(finding, self.model) for finding in imbalance.judge_balance(watches)]

    def _is_recent(self, then_s: float, now_s: float) -> bool:
        return now_s - then_s <= max(NO_DATA_S, 3 * self.step_s)

    def broken_replicas(self, now_s: float) -> list[Sighting]:
        found = telemetry.judge_telemetry(self.memory.roster, self.thresholds, self._listening_s, now_s)
        return [Sighting(finding, self.model) for finding in found]

    def take_sightings(self, now_s: float) -> list[Sighting]:
        """All that stands now, and once only, what has become the new normal."""
        memory, sightings, self._last_words = self.memory, self._last_words, []
        for (phase, _), routed in memory.routed.items():
            if self._is_recent(routed.heard_s, now_s):
                sightings += (Sighting(finding, self.model, phase) for finding in routed.findings)
        if self._is_recent(memory.traffic_s, now_s):
            suspects = {key: each for key, each in memory.suspects.items() if key[0] not in self.departed}
            sightings += (
                Sighting(each, self.model) for each in slow_rank.judge_ranks(suspects, self.thresholds)
            )
            sightings += self._imbalance()
        return sightings + self.broken_replicas(now_s)

    def why_ended(self, alert: Alert, now_s: float) -> str:
        rule, replica, phase = (alert.labels.get(key, "") for key in ("alertname", "replica", "phase"))
        if rule in (telemetry.RULE, slow_rank.RULE) and replica in self.departed:
            return self.departed[replica]
        if rule == telemetry.RULE:
            is_known = any(key[0] == replica for key in self.memory.roster)
            return RECOVERED if is_known else telemetry.GONE
        heard = [each.heard_s for key, each in self.memory.routed.items() if key[0] == phase]
        heard_s = self.memory.traffic_s if rule in (imbalance.RULE, slow_rank.RULE) else max(heard, default=0)
        return RECOVERED if self._is_recent(heard_s, now_s) else NO_DATA


def _owes_nothing_to_loss(verdict: routing.Verdict) -> bool:
    """It is well within the noise; or picks are dropped, as when the ranks that are left are overloaded."""
    if verdict.findings:
        return any(each.rule == DROPS for each in verdict.findings)
    return verdict.drift is not None and verdict.drift.score < verdict.drift.threshold / 2
