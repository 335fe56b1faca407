"""TelemetryBroken, and whether a span's data is good enough for the other rules."""

from collections.abc import Sequence
from typing import NamedTuple

from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.fleet.senders import SPAN_S, Report, Roster, Sender, is_in_each_step
from moescope_collector.analysis.rules.thresholds import Thresholds

RULE = "TelemetryBroken"
SETTLING_S = 90  # a replica's ranks may start, or stop, this far apart
SURGE_S = 120  # a replica may start this long before the one that it replaces is stopped
MAX_ABSENT_SHARE = 0.05  # of the ranks; fewer cannot move the sum far
MERGED_WINDOWS = 2.5  # a window this many times the usual length holds an outage
RANKS_NAMED = 8
GONE = "The engine has not come back, and is taken to be gone for good."


def by_replica(roster: Roster) -> dict[str, list[Sender]]:
    replicas: dict[str, list[Sender]] = {}
    for (replica, _), sender in roster.items():
        replicas.setdefault(replica, []).append(sender)
    return replicas


def departed(roster: Roster, limits: Thresholds, now_s: float) -> dict[str, str]:
    """The replicas that are no longer expected, each with the reason."""
    replicas = by_replica(roster)
    started_s = {name: min(each.first_heard_s for each in senders) for name, senders in replicas.items()}
    quiet = {name for name, senders in replicas.items() if not any(_is_live(each, now_s) for each in senders)}
    successors = sorted(replicas.keys() - quiet, key=lambda name: (started_s[name], name))
    served_s = max((each.served_s for each in roster.values()), default=0)
    reasons = {}
    for name in sorted(quiet, key=lambda name: (max(each.heard_s for each in replicas[name]), name)):
        senders = replicas[name]
        last = max(senders, key=lambda each: each.heard_s)
        successor = next(
            (
                other
                for other in successors
                if started_s[other] > started_s[name] + SETTLING_S
                and (started_s[other] > last.heard_s - SURGE_S or _is_other_revision(replicas[other], last))
            ),
            None,
        )
        if successor is not None:
            successors.remove(successor)
        if _has_shut_down(senders, last):
            reasons[name] = "The engine was shut down."
        elif successor is not None:
            reasons[name] = "Another replica has taken its place."
        elif _was_drained(senders, served_s):
            reasons[name] = "The engine was drained while others served on, as in a scale-down."
        elif now_s - last.heard_s > limits.gone_s + _patience_s(last, limits):
            reasons[name] = GONE
    return reasons


def _is_live(sender: Sender, now_s: float) -> bool:
    return sender.will_report and not sender.is_late(now_s)


def _is_other_revision(senders: list[Sender], than: Sender) -> bool:
    return senders[0].last.revision != than.last.revision


def _has_shut_down(senders: list[Sender], last: Sender) -> bool:
    """One rank's goodbye speaks for its replica, whose other ranks may be killed before theirs."""
    goodbyes = (each for each in senders if each.last.state == "closed")
    return any(last.heard_s - each.heard_s <= SETTLING_S for each in goodbyes) or not any(
        each.will_report or each.last.state == "fault" for each in senders
    )


def _was_drained(senders: list[Sender], fleet_served_s: float) -> bool:
    """It had served, was idle when last heard, and the traffic has gone elsewhere. So no count is lost."""
    is_idle = all(each.last.state == "recording" and not each.last.tokens for each in senders)
    return is_idle and 0 < max(each.served_s for each in senders) < fleet_served_s - SPAN_S


def _patience_s(sender: Sender, limits: Thresholds) -> float:
    return max(limits.silent_s, 3 * sender.window_s)


def judge_telemetry(roster: Roster, limits: Thresholds, listening_s: float, now_s: float) -> list[Finding]:
    """At most one finding for each replica. Silence is confirmed only by the time since `listening_s`."""
    gone = departed(roster, limits, now_s)
    findings = (
        _judge_replica(name, senders, limits, listening_s, now_s)
        for name, senders in by_replica(roster).items()
        if name not in gone
    )
    return [finding for finding in findings if finding]


def _judge_replica(
    name: str, senders: list[Sender], limits: Thresholds, listening_s: float, now_s: float
) -> Finding | None:
    live = [each for each in senders if _is_live(each, now_s)]
    ranks = min(each.last.ranks for each in live) if live else max(each.last.ranks for each in senders)
    senders = [each for each in senders if each.last.rank < ranks]  # the rest left in a scale-down
    engine = f"Replica {name}" if name else "The engine"

    def finding(summary: str, affected: int, is_confirmed: bool = True) -> Finding:
        return Finding(RULE, summary, affected, 0, is_confirmed, {"replica": name})

    if faulty := [each.last for each in senders if each.last.state == "fault"]:
        where = _on_ranks([each.rank for each in faulty])
        return finding(f"{engine} has stopped counting on {where}: {faulty[0].problem}", len(faulty))
    if failing := [each for each in senders if each.audit_failure and each.will_report]:
        where = _on_ranks([each.last.rank for each in failing])
        return finding(f"{engine} fails its audit on {where}: {failing[0].audit_failure}", len(failing))

    expected = [each for each in senders if each.will_report]
    silent = [each for each in expected if now_s - each.heard_s > _patience_s(each, limits) / 2]
    is_sure = any(now_s - max(each.heard_s, listening_s) > _patience_s(each, limits) for each in silent)
    if not live:
        return finding(f"{engine} has gone silent, with no shutdown", ranks, is_sure) if silent else None
    # Until a replica serves, nothing is miscounted: its other ranks may still be loading.
    unseen = (ranks - len(senders)) * any(each.served_s for each in live)
    if not (silent or unseen):
        return None
    has_settled = now_s - max(listening_s, *(each.changed_s for each in senders)) > SETTLING_S
    heard = {each.last.rank for each in senders} - {each.last.rank for each in silent}
    named = [rank for rank in range(min(ranks, len(heard) + RANKS_NAMED + 1)) if rank not in heard]
    summary = f"{engine} reports from {len(heard)} of {ranks} ranks, and not from {_on_ranks(named)}"
    return finding(summary, len(silent) + unseen, has_settled and (is_sure or unseen > 0))


def _on_ranks(ranks: list[int]) -> str:
    shown = ", ".join(map(str, sorted(ranks)[:RANKS_NAMED]))
    return f"rank{'s' * (len(ranks) > 1)} {shown}{' and more' * (len(ranks) > RANKS_NAMED)}"


class Trust(NamedTuple):
    lost_s: float = 0  # if many ranks have fallen silent, the end of the last window of any of them
    are_replicas_whole: bool = True  # those that report at all


def trust(
    reports: Sequence[Report],
    start_s: float,
    step_s: int,
    roster: Roster,
    on_time: set[tuple[str, int]],
    gone: set[str],
    now_s: float,
) -> Trust | None:
    """How far one step can be judged. None if its counts are unsound, or lack ranks that were never heard.

    This does not wait for TelemetryBroken to fire, which takes longer than a false drift would. `on_time` are
    the ranks that the step waited for.
    """
    for report in reports:
        known = roster.get((report.replica, report.rank))
        if report.tokens and report.window_s > MERGED_WINDOWS * max(step_s, known.window_s if known else 0):
            return None
    failed = {(each.replica, each.rank) for each in reports if each.audit_failure}
    sound = {(each.replica, each.rank) for each in reports} - failed
    ranks: dict[str, int] = {}  # of the replicas that are there at all
    for report in reports:
        if report.window_s and report.state != "closed":
            ranks[report.replica] = min(report.ranks, ranks.get(report.replica, report.ranks))
    absent = len(failed) + sum(ranks.values())
    absent -= sum(rank < ranks.get(replica, 0) for replica, rank in sound | failed)
    lost: dict[tuple[str, int], float] = {}
    for key, sender in roster.items():
        if key in sound or key in failed:
            continue
        is_excused = (
            sender.last.mirror
            or (sender.last.state == "closed" and sender.last.end_s < start_s - SETTLING_S)
            or (_is_live(sender, now_s) and key not in on_time)  # by its clock or its longer windows
        )
        if key[0] in ranks:
            is_absent = key[1] < ranks[key[0]] and not is_excused
            absent -= key[1] < ranks[key[0]] and is_excused
        else:
            is_known = key[0] not in gone and sender.first_end_s < start_s - SPAN_S
            is_owed = sender.will_report or sender.last.state == "fault"
            is_due = is_in_each_step(sender, step_s) or sender.is_late(now_s)
            is_absent = is_known and is_owed and is_due and not is_excused
            absent += is_absent
        if is_absent and sender.last.end_s < start_s:
            lost[key] = sender.last.end_s
    tolerated = MAX_ABSENT_SHARE * (absent + len(sound))
    if absent < tolerated:
        return Trust()
    if absent - len(lost) >= tolerated or not lost:
        return None
    return Trust(max(lost.values()), not any(replica in ranks for replica, _ in lost))
