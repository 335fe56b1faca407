"""Who sends a model's windows, and how far they have got.

There are two clocks. A window's `end_s` is by its sender's, which may be wrong, and decides which span the
window is in. `heard_s` and `now_s` are by the collector's, and decide who is late.
"""

import math
from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

from moescope_schema.sql import ROLLUP_SPANS_S

SPAN_S = ROLLUP_SPANS_S[0]
LATE_S = 12  # how long a span waits for a window that is due; more than the time between two looks
DELIVERY_S = 1  # what a window usually takes from its cut to the store
UNANNOUNCED_S = 5  # how long a span waits for senders that promise no next window, such as plain metrics
MAX_LAG_S = 20  # a rank whose clock is further behind its peers' does not hold up their alerts
CLEAN_AUDITS = 3  # that it takes to forget a failed one


class Report(NamedTuple):
    """What one window says, besides its counts."""

    replica: str
    rank: int
    end_s: float
    window_s: float = SPAN_S  # 0 for plain metrics
    ranks: int = 1
    revision: str = ""
    state: str = "recording"
    problem: str = ""
    mirror: bool = False
    has_audit: bool = True
    audit_failure: str = ""
    stage: int = 0  # its first layer, which tells pipeline stages apart
    tokens: float = 0  # this and the next two are means over its layers
    steps: float = 0
    step_us: float = math.nan


class Sender(NamedTuple):
    """What is remembered of one rank."""

    last: Report
    window_s: float  # the shorter of its last two, since one that follows an outage covers all of it
    first_end_s: float
    first_heard_s: float
    heard_s: float
    changed_s: float  # when it last started, came back, stopped or first had traffic
    served_s: float  # when it last had traffic; 0 if never
    will_report: bool  # unless something goes wrong
    audit_failure: str
    audits_to_pass: int
    is_shared: bool = False  # its windows overlap: several processes go by its name, as unnamed replicas do

    @property
    def lag_s(self) -> float:
        return self.heard_s - self.last.end_s

    def is_late(self, now_s: float) -> bool:
        return now_s - self.heard_s > self.window_s + LATE_S

    def complete_until_s(self, now_s: float) -> float:
        return now_s - self.lag_s - DELIVERY_S if self.is_shared else self.last.end_s + self.window_s

    def complete_at_s(self, end_s: float) -> float:
        if self.is_shared:
            return end_s + self.lag_s + DELIVERY_S
        return self.heard_s + (math.ceil((end_s - self.last.end_s) / self.window_s) - 1) * self.window_s


Roster = dict[tuple[str, int], Sender]  # by replica and rank


def hear(roster: Roster, reports: Iterable[Report], looked_s: float, now_s: float) -> Roster:
    """Takes in reports, oldest first. Those that are new have arrived since the last look, at `looked_s`."""
    roster = dict(roster)
    for report in reports:
        known = roster.get((report.replica, report.rank))
        heard_s = min(max(report.end_s, looked_s), now_s)
        if known is None or report.end_s > known.last.end_s:
            roster[report.replica, report.rank] = _after(known, report, heard_s)
    return roster


def _after(known: Sender | None, report: Report, heard_s: float) -> Sender:
    has_traffic = report.tokens > 0
    # A script may send one window, with no audit and no goodbye. Plain metrics have no heartbeat at all.
    will_report = report.state == "recording" and report.window_s > 0 and (report.has_audit or bool(known))
    failure, to_pass = report.audit_failure, CLEAN_AUDITS * bool(report.audit_failure)
    if known is None:
        times = (report.end_s, heard_s, heard_s, heard_s)
        return Sender(report, report.window_s, *times, heard_s * has_traffic, will_report, failure, to_pass)
    if not failure and (to_pass := max(0, known.audits_to_pass - has_traffic)):
        failure = known.audit_failure
    has_changed = (
        report.state != known.last.state or known.is_late(heard_s) or has_traffic > bool(known.served_s)
    )
    was_whole = known.last.state == "recording" and known.last.window_s > 0  # a last window is cut short
    return Sender(
        report,
        min(report.window_s, known.last.window_s) if was_whole else report.window_s,
        known.first_end_s,
        known.first_heard_s,
        heard_s,
        heard_s if has_changed else known.changed_s,
        heard_s if has_traffic else known.served_s,
        will_report,
        failure,
        to_pass,
        is_shared=report.end_s - report.window_s < known.last.end_s - report.window_s / 10,
    )


def step_s(roster: Roster) -> int:
    """How much is judged at once: whole spans, enough to hold a window of each rank."""
    lengths = [sender.window_s for sender in roster.values() if sender.will_report]
    return SPAN_S * max(1, math.ceil(median_low(lengths or [0]) / SPAN_S - 0.2))  # windows run a little long


def is_in_each_step(sender: Sender, step_s: int) -> bool:
    return sender.window_s <= step_s + 0.2 * SPAN_S


def awaited(roster: Roster, listening_s: float, now_s: float) -> list[Sender]:
    """Those whose next window is worth waiting for. Nobody is late for a time when we were not listening."""
    step = step_s(roster)
    due = [
        sender
        for sender in roster.values()
        if sender.will_report
        and is_in_each_step(sender, step)
        and now_s - max(sender.heard_s, listening_s) <= sender.window_s + LATE_S
    ]
    best_lag_s = min((sender.lag_s for sender in due), key=abs, default=0)
    return [sender for sender in due if sender.lag_s - best_lag_s <= MAX_LAG_S]


def complete_until_s(senders: list[Sender], now_s: float) -> float:
    """No window that is still to come will end before this, by the senders' clocks."""
    return min((sender.complete_until_s(now_s) for sender in senders), default=now_s - UNANNOUNCED_S)


def complete_at_s(senders: list[Sender], end_s: float) -> float:
    """When the last window that ends before `end_s` should be in, by our clock."""
    arrivals = (sender.complete_at_s(end_s) + DELIVERY_S for sender in senders)
    return max(arrivals, default=end_s + UNANNOUNCED_S)
