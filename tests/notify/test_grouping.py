"""What a receiver is told and when, as timelines."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inbox import NOW, alert
from moescope_collector.notify.queueing import grouping
from moescope_collector.notify.queueing.delivery import episode
from moescope_collector.notify.queueing.grouping import Route, plan, still_needed

HOUR = 3600
ROUTE = Route("hook", ["alertname", "model"], group_interval_s=30, repeat_interval_s=4 * HOUR)
A, B = alert(expert="a"), alert(expert="b")


def resolved(each):
    return replace(each, state="resolved", ends_s=each.starts_s + 5)


def muted(each):
    return replace(each, is_muted=True)


class Timeline:
    def __init__(self, route=ROUTE):
        self.route, self.kept, self.dropped, self.sent = route, {}, [], []

    def pending(self):
        return [each for each in self.kept.values() if each.state == "pending"]

    def at(self, after_s, *alerts, answer="delivered", **changes):
        """What arrives then, as "kind +firing -resolved". With no answer, the receiver is down."""
        now_s, before = NOW + after_s, len(self.sent)
        while True:
            for each in plan(self.route, list(self.kept.values()), {episode(a): a for a in alerts}, now_s):
                self.kept[each.id] = replace(each, **changes)
                self.dropped += [each] * (each.state == "dropped")
            self.kept = {each.id: each for each in still_needed(list(self.kept.values()), now_s)}
            if not (answer and self.pending()):
                return [self.brief(each) for each in self.sent[before:]]
            for each in self.pending():
                self.kept[each.id] = each.changed(now_s, state=answer)
                self.sent.append(each)

    @staticmethod
    def brief(delivery):
        signs = {"firing": "+", "resolved": "-"}
        names = sorted(signs[each.state] + each.labels.get("expert", "") for each in delivery.message)
        return " ".join([delivery.kind, *names])


def test_a_group_opens_and_closes_at_once_and_batches_what_lies_between():
    line = Timeline()
    assert line.at(0, A) == ["firing +a"]
    assert line.at(10, A, B) == []
    assert line.at(30, A, B) == ["added +a +b"]
    assert line.at(40, resolved(A), B) == []
    assert line.at(60, resolved(A), B) == ["eased +b -a"]
    assert line.at(61, resolved(A), resolved(B)) == ["resolved -b"]
    assert line.at(5 * HOUR, resolved(A), resolved(B)) == []
    assert line.kept == {}


def test_a_repeat_comes_after_the_interval_with_the_newest_text():
    line, later = Timeline(), replace(A, annotations={"summary": "worse"})
    line.at(0, A)
    assert line.at(4 * HOUR - 1, later) == []
    assert line.at(4 * HOUR, later) == ["repeat +a"]
    assert line.sent[-1].firing == [later]
    assert line.at(8 * HOUR - 1, later) == []


@pytest.mark.parametrize(
    ("group_by", "messages"), [([], 1), (["model"], 2), (["alertname", "model"], 3), (["*"], 4)]
)
def test_labels_make_the_groups(group_by, messages):
    alerts = A, B, alert("RoutingDrift"), alert(model="qwen")
    assert len(Timeline(replace(ROUTE, group_by=group_by)).at(0, *alerts)) == messages


def test_pending_and_muted_alerts_are_neither_sent_nor_resolved():
    line = Timeline()
    assert line.at(0, replace(A, state="pending"), muted(B)) == []
    assert line.at(60, resolved(A), resolved(B)) == []


def test_an_alert_muted_after_it_went_out_is_not_repeated_but_is_resolved():
    line = Timeline()
    line.at(0, A)
    assert line.at(5 * HOUR, muted(A)) == []
    assert line.at(5 * HOUR + 10, muted(A), B) == ["added +b"]
    assert line.at(6 * HOUR, muted(A), resolved(B)) == ["eased -b"]
    assert line.at(6 * HOUR + 60, A) == []
    assert line.at(7 * HOUR, muted(resolved(A))) == ["resolved -a"]


def test_an_alert_goes_out_when_its_silence_ends():
    line = Timeline()
    line.at(0, muted(A))
    assert line.at(60, A) == ["firing +a"]


def test_a_silence_takes_back_what_has_not_arrived():
    line = Timeline()
    line.at(0, A, B, answer=None)
    assert line.at(10, muted(A), B) == ["firing +b"]


def test_an_alert_that_vanishes_is_resolved():
    line = Timeline()
    line.at(0, A)
    assert line.at(100) == ["resolved -a"]
    assert line.sent[-1].resolved[0].ends_s == NOW + 100


def test_an_alert_that_fires_again_follows_its_resolve():
    line = Timeline()
    line.at(0, A)
    assert line.at(60, resolved(A), replace(A, starts_s=NOW + 50)) == ["resolved -a", "firing +a"]


@pytest.mark.parametrize(
    ("filters", "taken"),
    [
        ({"min_severity": "warning"}, "ac"),
        ({"min_severity": "critical"}, "c"),
        ({"match": {"model": ["qwen*"]}}, "bc"),
        ({"match": {"model": ["qwen*"], "severity": ["info", "warning"]}}, "b"),
        ({"match": {"model": ["qwen[fp8]"]}}, "c"),
        ({"match": {"phase": [""]}}, "ab"),
        ({"exclude": {"model": ["dsv3"], "phase": ["decode"]}}, "b"),
    ],
)
def test_a_route_takes_what_it_matches(filters, taken):
    b = alert(expert="b", model="qwen", severity="info")
    c = alert(expert="c", model="qwen[fp8]", severity="critical", phase="decode")
    route = replace(ROUTE, **filters)
    assert "".join(each.labels["expert"] for each in (A, b, c) if route.takes(each)) == taken


@pytest.mark.parametrize("change", [{"group_by": []}, {"min_severity": "critical"}])
def test_a_changed_route_neither_repeats_an_alert_nor_loses_its_resolve(change):
    line = Timeline()
    line.at(0, A)
    line.route = replace(ROUTE, **change)
    assert line.at(60, A) == []
    assert line.at(120, resolved(A)) == ["resolved -a"]
    assert line.sent[0].group_key == line.sent[1].group_key


def test_after_a_short_outage_the_firing_comes_before_its_resolve():
    line = Timeline()
    line.at(0, A, answer=None)
    line.at(60, resolved(A), answer=None)
    assert line.at(120, resolved(A)) == ["firing +a", "resolved -a"]


def test_after_a_long_outage_a_receiver_gets_the_present_state_once():
    line = Timeline(replace(ROUTE, group_by=["*"], repeat_interval_s=60))
    told, lasting, brief = A, B, alert(expert="c")
    line.at(0, told, lasting)
    for after_s in range(60, 9 * HOUR, 300):
        line.at(after_s, lasting, *[told, brief] * (after_s < HOUR), answer=None)
        assert len(line.pending()) <= 3
    assert sorted(line.at(9 * HOUR, lasting)) == ["repeat +b", "resolved -a"]


def test_a_firing_that_may_have_arrived_is_seen_through():
    line = Timeline()
    line.at(0, A, answer=None, unanswered=1)
    assert line.at(5 * HOUR) == ["firing +a", "resolved -a"]


def test_a_refusal_is_not_retried_until_much_later_and_gets_no_resolve():
    line = Timeline()
    assert line.at(0, A, answer="failed") == ["firing +a"]
    assert line.at(599, A) == []
    assert line.at(600, A, answer="failed") == ["firing +a"]
    assert line.at(2 * HOUR, resolved(A)) == []


def test_a_refused_resolve_does_not_hold_up_the_next_firing():
    line = Timeline()
    line.at(0, A)
    assert line.at(60, resolved(A), answer="failed") == ["resolved -a"]
    assert line.at(70, resolved(A), replace(A, starts_s=NOW + 70)) == ["firing +a"]


def test_a_full_outbox_makes_groups_wait_and_loses_none(monkeypatch):
    monkeypatch.setattr(grouping, "MAX_PENDING", 3)
    line, alerts = Timeline(), [alert(model=str(number)) for number in range(10)]
    for after_s in (0, 10, 2 * HOUR):
        line.at(after_s, *alerts, answer=None)
        assert len(line.pending()) == 3
    assert len(line.at(2 * HOUR + 10, *alerts)) == 10


def test_of_two_leaders_deliveries_one_is_sent():
    line, other = Timeline(), Timeline()
    line.at(0, A, answer=None)
    other.at(1, A, answer=None)
    line.kept |= other.kept
    assert line.at(2, A) == ["firing +a"]
    assert len(line.dropped) == 1


def test_a_clock_that_goes_back_keeps_the_order():
    line = Timeline()
    line.at(100, A)
    assert line.at(50, resolved(A)) == ["resolved -a"]
    assert line.at(51, resolved(A)) == []


STEPS = st.tuples(
    st.sampled_from([1, 10, 40, 700, 2 * HOUR, 5 * HOUR]),
    st.lists(st.sampled_from(["firing", "muted", "pending", "gone"]), min_size=4, max_size=4),
    st.sampled_from(["delivered", "delivered", None]),
    st.sampled_from([["model"], ["model"], [], ["*"]]),
)


@settings(max_examples=150)
@given(st.lists(STEPS, max_size=25))
def test_whatever_happens_a_receiver_ends_up_knowing_the_truth(steps):
    line, after_s, starts, alerts = Timeline(), 0, {}, []
    for step_s, states, answer, group_by in steps:
        after_s += step_s
        line.route = replace(ROUTE, group_by=group_by)
        starts = {n: starts.get(n, NOW + after_s) for n, state in enumerate(states) if state != "gone"}
        alerts = [
            alert(
                state="pending" if states[n] == "pending" else "firing",
                starts_s=starts_s,
                is_muted=states[n] == "muted",
                expert=str(n),
                model=str(n % 2),
            )
            for n, starts_s in starts.items()
        ]
        before = len(line.sent)
        line.at(after_s, *alerts, answer=answer)
        silent = {episode(each) for each in alerts if each.is_muted}
        assert not silent & {episode(each) for sent in line.sent[before:] for each in sent.firing}
        assert len({each.group_key for each in line.pending()}) == len(line.pending())
    for wait_s in (60, 120, 180):
        line.at(after_s + wait_s, *alerts)

    believed = {}
    for sent in line.sent:
        assert sent.message
        for each in sent.resolved:
            assert believed.pop(episode(each)) == sent.group_key
        for each in sent.firing:
            assert believed.setdefault(episode(each), sent.group_key) == sent.group_key
    firing = [each for each in alerts if each.state == "firing"]
    assert (
        {episode(each) for each in firing if not each.is_muted} <= set(believed) <= set(map(episode, firing))
    )
