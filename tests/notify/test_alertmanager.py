"""A real Alertmanager takes our alerts, and its own webhook is the model for ours."""

import re
import time
from contextlib import closing

import pytest

from inbox import BASE, alert, alertmanager
from moescope_collector.notify.notifier import Notifier
from moescope_collector.notify.settings import NotifySettings
from support import wait_until

RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")


@pytest.fixture
def manager(tmp_path, inbox):
    with alertmanager(tmp_path, inbox.url) as client:
        yield client


@pytest.fixture
def ours(new_inbox):
    return new_inbox()


@pytest.fixture
def sender(manager, ours, database, tmp_path):
    receivers = [
        {"name": "manager", "type": "alertmanager", "url": str(manager.base_url)},
        {"name": "hook", "type": "webhook", "url": ours.url},
    ]
    with closing(Notifier(database, NotifySettings(receivers=receivers), BASE, tmp_path)) as sender:
        yield sender


def shape(value):
    if isinstance(value, dict):
        return {name: shape(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(shape, value))
    return "time" if RFC_3339.fullmatch(str(value)) else type(value)


def test_it_accepts_and_resolves_and_sends_what_we_would(sender, manager, inbox, ours):
    start_s = int(time.time()) - 60
    sender.update([alert(starts_s=start_s)], time.time())
    inbox.wait(1)
    (active,) = manager.get("/api/v2/alerts").json()
    assert (active["labels"], active["annotations"]) == (alert().labels, alert().annotations)
    sender.update([alert(state="resolved", starts_s=start_s)], time.time())
    inbox.wait(2)
    assert manager.get("/api/v2/alerts").json() == []

    assert [body["status"] for body in inbox.wait(2)] == ["firing", "resolved"]
    for theirs, mine in zip(inbox.wait(2), ours.wait(2), strict=True):
        for annotations in (mine["commonAnnotations"], mine["alerts"][0]["annotations"]):
            del annotations["details"]
        if "notification_reason" not in theirs:  # older versions lack it
            del mine["notification_reason"]
        assert shape(mine) == shape(theirs)
        for body in (mine, theirs):
            assert re.fullmatch("[0-9a-f]{16}", body["alerts"][0].pop("fingerprint"))
            del body["externalURL"]
        assert mine == theirs


def test_a_firing_alert_is_sent_again_to_an_alertmanager_that_forgot_it(sender, manager, ours):
    now_s = int(time.time())
    firing = alert(starts_s=now_s - 60, tenant="模型")
    sender.update([firing], now_s)
    wait_until(lambda: manager.get("/api/v2/alerts").json())
    (active,) = manager.get("/api/v2/alerts").json()
    assert active["labels"] == alert().labels | {"tenant": "模型"}

    manager.post("/api/v2/alerts", json=[active | {"endsAt": active["startsAt"]}]).raise_for_status()
    assert manager.get("/api/v2/alerts").json() == []
    later_s = iter(range(now_s + 61, now_s + 3000))
    wait_until(lambda: sender.update([firing], next(later_s)) or manager.get("/api/v2/alerts").json())
    assert len(ours.wait(1)) == 1
