"""The notifier, with ClickHouse behind it and HTTP servers in front."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from standardwebhooks import Webhook

from clickhouse_server import clickhouse_server
from inbox import BASE, alert
from moescope_collector.monitoring import REGISTRY
from moescope_collector.notify import notifier
from moescope_collector.notify.notifier import Notifier
from moescope_collector.notify.queueing import outbox, table
from moescope_collector.notify.sending import courier, post
from moescope_collector.notify.settings import NotifySettings
from moescope_collector.store.database import Database
from moescope_collector.store.migrations import migrate
from support import free_port, wait_until

START = int(time.time())
FIRING, RESOLVED = alert(starts_s=START), alert(state="resolved", starts_s=START)
OTHER = alert("RoutingDrift", starts_s=START)


@pytest.fixture
def start(database, tmp_path, monkeypatch):
    """Starts a notifier. A receiver is given by its name, as a webhook's URL or as its settings."""
    monkeypatch.setattr(courier, "FIRST_RETRY_S", 0.02)
    monkeypatch.setattr(courier, "LONGEST_RETRY_S", 0.2)
    monkeypatch.setattr(courier, "PAUSE_S", 0)
    monkeypatch.setattr(notifier, "LEAD_S", 120)
    monkeypatch.setattr(notifier, "CLOSE_S", 2)
    monkeypatch.setattr(outbox, "RETRY_S", 0.05)

    def start(database=database, **receivers):
        listed = [
            {"name": name, "type": "webhook"} | ({"url": each} if isinstance(each, str) else each)
            for name, each in receivers.items()
        ]
        started = Notifier(database, NotifySettings(receivers=listed), BASE, tmp_path)
        return stack.enter_context(closing(started))

    with ExitStack() as stack:
        yield start


def rows(database, columns="receiver, kind, state"):
    with closing(database.new_reader()) as reader:
        return reader.query(f"SELECT {columns} FROM moe_deliveries ORDER BY timestamp, receiver").result_rows


def wait_for_rows(database, *expected):
    wait_until(lambda: sorted(rows(database)) == sorted(expected))


def brief(bodies):
    return [(body["status"], body["groupLabels"]["alertname"]) for body in bodies]


def test_an_alert_is_delivered_signed_and_resolved(start, inbox, database, tmp_path):
    sender = start(hook=inbox.url)
    sender.update([FIRING], START)
    wait_for_rows(database, ("hook", "firing", "delivered"))
    sender.update([FIRING], START + 10)
    sender.update([RESOLVED], START + 30)
    assert brief(inbox.wait(2)) == [("firing", "HotExpert"), ("resolved", "HotExpert")]
    secret = tmp_path / "webhook-secret"
    assert secret.stat().st_mode & 0o777 == 0o600
    for each in inbox.requests:
        assert Webhook(secret.read_text().strip()).verify(each.body, dict(each.headers)) == each.json
    wait_for_rows(database, ("hook", "firing", "delivered"), ("hook", "resolved", "delivered"))
    assert rows(database, "attempts, fingerprints, group_labels, next_attempt")[0] == (
        1,
        [FIRING.fingerprint],
        {"alertname": "HotExpert", "model": "dsv3"},
        None,
    )


def test_retries_carry_the_same_id_and_body_and_are_counted(start, inbox, database, messages):
    inbox.replies = [500, 503, 429]
    start(flaky=inbox.url).update([FIRING], START)
    wait_for_rows(database, ("flaky", "firing", "delivered"))
    assert len({(each.headers["webhook-id"], each.body) for each in inbox.requests}) == 1
    assert rows(database, "attempts, last_error") == [(4, "HTTP 429 Too Many Requests: ok")]
    labels = {"receiver": "flaky"}
    assert REGISTRY.get_sample_value("moescope_notification_errors_total", labels) == 3
    assert REGISTRY.get_sample_value("moescope_notifications_total", labels | {"state": "delivered"}) == 1
    assert REGISTRY.get_sample_value("moescope_notifications_pending", labels) == 0
    assert len(messages()) == 2


def test_retry_after_holds_back_all_of_a_receivers_groups(start, inbox, database):
    inbox.replies = [(429, {"retry-after": "90"}, b"")]
    sender = start(hook=inbox.url)
    sender.update([FIRING], START)
    wait_until(lambda: rows(database, "toUInt32(next_attempt) - toUInt32(updated)") == [(90,)])
    sender.update([FIRING, OTHER], START + 10)
    wait_until(lambda: len(rows(database)) == 2)
    assert len(inbox.requests) == 1
    sender.update([FIRING, OTHER], START + 125)
    assert len(inbox.wait(2)) == 2


def test_dead_and_hanging_receivers_delay_no_other(start, new_inbox, monkeypatch):
    monkeypatch.setattr(post, "TIMEOUT_S", 600)
    hanging, healthy = new_inbox("hang"), new_inbox()
    sender = start(hanging=hanging.url, dead=f"http://127.0.0.1:{free_port()}", healthy=healthy.url)
    sender.update([FIRING], START)
    wait_until(lambda: hanging.requests and healthy.requests)
    sender.update([RESOLVED], START + 30)
    assert [body["status"] for body in healthy.wait(2)] == ["firing", "resolved"]
    assert len(hanging.requests) == 1
    hanging.release.set()


def test_a_restart_neither_repeats_nor_forgets(start, inbox, database):
    first = start(hook=inbox.url)
    first.update([FIRING], START)
    inbox.wait(1)
    first.close()
    second = start(hook=inbox.url)
    second.update([FIRING, OTHER], START + 5)
    inbox.wait(2)
    second.close()
    start(hook=inbox.url).update([RESOLVED, OTHER], START + 30)
    assert brief(inbox.wait(3)) == [
        ("firing", "HotExpert"),
        ("firing", "RoutingDrift"),
        ("resolved", "HotExpert"),
    ]
    wait_for_rows(database, *[("hook", "firing", "delivered")] * 2, ("hook", "resolved", "delivered"))


def test_a_restart_goes_on_with_what_was_pending_in_order(start, inbox):
    inbox.reply = 503
    first = start(hook=inbox.url)
    first.update([FIRING], START)
    wait_until(lambda: inbox.requests)
    first.close()
    inbox.reply = 200
    start(hook=inbox.url).update([RESOLVED], START + 30)
    assert [body["status"] for body in inbox.wait(2)] == ["firing", "resolved"]
    assert inbox.accepted[0].headers["webhook-id"] == inbox.requests[0].headers["webhook-id"]
    assert inbox.accepted[0].body == inbox.requests[0].body


def test_a_leader_that_comes_back_learns_what_the_other_sent(start, inbox, database):
    one, other = start(hook=inbox.url), start(hook=inbox.url)
    one.update([FIRING], START)
    wait_for_rows(database, ("hook", "firing", "delivered"))
    other.update([RESOLVED, OTHER], START + 200)
    wait_until(lambda: rows(database, "state") == [("delivered",)] * 3)
    one.update([RESOLVED, OTHER, alert("TokenDrops", starts_s=START)], START + 400)
    wait_until(lambda: rows(database, "state") == [("delivered",)] * 4)
    assert brief(inbox.wait(4))[3:] == [("firing", "TokenDrops")]


def test_delivery_stops_when_the_updates_do(start, inbox, monkeypatch):
    inbox.reply = 503
    sender = start(former=inbox.url)
    sender.update([FIRING], START)
    wait_until(lambda: inbox.requests)
    monkeypatch.setattr(notifier, "LEAD_S", 0)
    wait_until(
        lambda: REGISTRY.get_sample_value("moescope_notifications_pending", {"receiver": "former"}) == 0
    )
    inbox.reply = 200
    time.sleep(0.5)
    assert not inbox.accepted
    monkeypatch.setattr(notifier, "LEAD_S", 120)
    sender.update([FIRING], START + 30)
    assert len(inbox.wait(1)) == 1


def test_a_late_resolve_has_the_true_end(start, inbox, database):
    sender = start(hook=inbox.url)
    sender.update([FIRING], START)
    wait_for_rows(database, ("hook", "firing", "delivered"))
    inbox.reply = 503
    sender.update([RESOLVED], START + 30)
    wait_until(lambda: len(inbox.requests) > 1)
    sender.update([], START + 2 * 86_400)
    wait_until(lambda: len(rows(database)) == 3)
    inbox.reply = 200
    assert inbox.wait(2)[1]["alerts"] == inbox.requests[1].json["alerts"]


def test_a_removed_receivers_deliveries_are_dropped(start, database):
    first = start(old=f"http://127.0.0.1:{free_port()}")
    first.update([FIRING], START)
    wait_for_rows(database, ("old", "firing", "pending"))
    first.close()
    start().update([FIRING], START + 10)
    wait_for_rows(database, ("old", "firing", "dropped"))
    assert "no longer configured" in rows(database, "last_error")[0][0]


def test_a_refusal_is_final_until_a_restart_and_410_stops_all_calls(start, new_inbox, database):
    refusing, gone = new_inbox(400), new_inbox(410)
    first = start(refusing=refusing.url, gone=gone.url)
    first.update([FIRING, OTHER], START)
    wait_for_rows(database, *[("refusing", "firing", "failed"), ("gone", "firing", "failed")] * 2)
    first.update([FIRING, OTHER], START + 10)
    first.close()
    assert (len(refusing.requests), len(gone.requests)) == (2, 1)
    refusing.reply = 200
    start(refusing=refusing.url).update([FIRING, OTHER], START + 20)
    assert len(refusing.wait(2)) == 2


def test_no_secret_reaches_the_log_or_the_database(start, inbox, database, caplog):
    caplog.set_level(logging.DEBUG)
    inbox.reply = (500, {}, b"no route /PathS3cret?t=QueryS3cret for Bearer HeaderS3cret, key KeyS3cret")
    url = inbox.url.replace("//", "//user:PassS3cret@") + "/PathS3cret?t=QueryS3cret"
    sender = start(
        hook={"url": url + "KeyS3cret", "headers": {"X-Key": "HeaderS3cret"}},
        pager={"type": "pagerduty", "url": url + "HeaderS3cret", "routing_key": "KeyS3cret"},
        dead={"type": "slack", "url": f"http://127.0.0.1:{free_port()}/PathS3cret"},
    )
    sender.update([FIRING], START)
    wait_until(lambda: rows(database, "notEmpty(last_error)") == [(1,)] * 3)
    sender.close()
    assert "no route" in caplog.text
    assert "s3cret" not in (caplog.text + str(table.load(database))).lower()


def test_any_text_survives_the_outbox(start, inbox, database):
    odd = replace(alert(model="模型 '\\\n\0", starts_s=START), details={"ratio": float("inf")})
    first = start(hook=inbox.url)
    first.update([odd], START)
    inbox.wait(1)
    first.close()
    (stored,) = table.load(database)
    assert (stored.alerts, stored.group_labels["model"]) == ((odd,), odd.labels["model"])


@pytest.fixture
def server(tmp_path):
    with (
        clickhouse_server(tmp_path / "server") as server,
        closing(Database(server.url, tmp_path, None)) as each,
    ):
        migrate(each)
        server.database = each
        yield server


def test_alerts_go_out_while_clickhouse_is_down_and_are_recorded_later(server, start, inbox, monkeypatch):
    sender = start(server.database, hook=inbox.url)
    sender.update([FIRING], START)
    wait_for_rows(server.database, ("hook", "firing", "delivered"))
    server.is_down = True
    sender.update([RESOLVED], START + 30)
    assert brief(inbox.wait(2))[1] == ("resolved", "HotExpert")

    monkeypatch.setattr(notifier, "LOAD_WAIT_S", 0.2)  # after a gap it cannot read the outbox either
    wait_until(lambda: sender.update([RESOLVED, OTHER], START + 300) or len(inbox.accepted) == 3)
    server.is_down = False
    expected = [("hook", "firing", "delivered")] * 2 + [("hook", "resolved", "delivered")]
    wait_for_rows(server.database, *expected)
    sender.update([RESOLVED, OTHER], START + 310)
    sender.close()
    assert len(inbox.requests) == 3


def test_a_write_that_hangs_holds_up_no_alert(start, inbox, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(outbox, "SAVE_WAIT_S", 0.1)
    monkeypatch.setattr(table, "save", lambda *_: release.wait(120))
    start(hook=inbox.url).update([FIRING], START)
    assert len(inbox.wait(1)) == 1
    release.set()


def test_an_idle_notifier_leaves_clickhouse_alone(start, inbox, database, monkeypatch):
    sender, calls = start(hook=inbox.url), []
    sender.update([FIRING], START)
    wait_for_rows(database, ("hook", "firing", "delivered"))
    for name in ("save", "load"):
        monkeypatch.setattr(table, name, lambda *_: calls.append(1))
    for after_s in range(10, 1000, 10):
        sender.update([FIRING], START + after_s)
    sender.close()
    assert not calls
