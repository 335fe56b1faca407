"""The examples of docs/notifications.md."""

import json
import re

import pytest

from inbox import BASE, NOW, Inbox, alert
from manual import example, shell
from moescope_collector.notify.formats.webhook import payload
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.receivers import receivers_in, route_of
from moescope_collector.settings import load_settings
from support import Collector, free_port, wait_until

PAGE = "notifications"


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("PAGERDUTY_KEY", "s3cret")
    monkeypatch.setenv("AUTOMATION_AUTH", "Bearer s3cret")
    (tmp_path / "slack-url").write_text("http://127.0.0.1:1/s3cret\n")
    (file := tmp_path / "moescope.toml").write_text(
        example(PAGE, "toml").replace("/run/secrets", str(tmp_path))
    )
    return file


def test_one_variable_makes_a_signed_webhook(tmp_path):
    with Inbox() as inbox:
        script = example(PAGE, "sh", "MOESCOPE_WEBHOOK_URL").replace("https://example.com", inbox.url)
        assert "example.com" not in script
        assert shell(script, tmp_path / "new", tmp_path).splitlines() == [
            "default-webhook  firing    ok      HTTP 200 OK: ok",
            "default-webhook  resolved  ok      HTTP 200 OK: ok",
        ]
    secret = (tmp_path / "new/webhook-secret").read_text().strip()
    for request, status in zip(inbox.requests, ("firing", "resolved"), strict=True):
        names = {"secret": secret, "body": request.body, "headers": dict(request.headers)}
        exec(example(PAGE, "python"), names)
        assert names["notification"]["status"] == status
        assert names["notification"]["commonAnnotations"]["summary"].startswith("TEST")


def test_the_config_file_routes_as_it_reads(config, tmp_path):
    settings = load_settings(config)
    receivers = receivers_in(settings.notify, tmp_path)
    routes = [route_of(each, settings.notify) for each in receivers]
    assert [route.takes(alert(model="qwen3-30b")) for route in routes] == [False, True, True, True]
    assert [route.repeat_interval_s for route in routes] == [14_400, 14_400, 14_400, 60]
    assert routes[1].group_by == ["model"]
    assert receivers[0].url.read() == "https://events.pagerduty.com/v2/enqueue"
    assert not re.search("s3cret|example.com", repr(receivers) + settings.model_dump_json())


def test_the_chosen_receivers_get_a_test_alert(config, tmp_path):
    with Inbox((202, {}, b"")) as pager, Inbox() as chat:
        (tmp_path / "slack-url").write_text(chat.url)
        text = re.sub(r"https?://[^\"]+", f"http://127.0.0.1:{free_port()}", config.read_text())
        config.write_text(text.replace("routing_key =", f'url = "{pager.url}"\nrouting_key ='))
        assert pager.url in config.read_text()
        assert shell(example(PAGE, "sh", "--receiver"), tmp_path, tmp_path) == example(PAGE, "text")


def test_the_payload_is_as_shown():
    def elided(actual, shown):
        if isinstance(actual, dict):
            return {name: elided(value, shown[name]) for name, value in actual.items()}
        if isinstance(actual, list):
            return list(map(elided, actual, shown))
        return shown if shown == "..." else actual

    shown = json.loads(example(PAGE, "json"))
    delivery = Delivery("automation", shown["groupLabels"], "firing", (alert(),), NOW)
    assert elided(payload(delivery, BASE), shown) == shown


def test_the_query_shows_a_refused_notification(tmp_path):
    (file := tmp_path / "moescope.toml").write_text(
        '[[alerts.sql_rules]]\nname = "On"\nsql = "SELECT 1"\nabove = 0'
    )
    with (
        Inbox(404) as inbox,
        Collector(tmp_path, MOESCOPE_CONFIG=str(file), MOESCOPE_WEBHOOK_URL=inbox.url) as collector,
    ):
        wait_until(lambda: [row["state"] for row in collector.rows(example(PAGE, "sql"))] == ["failed"])
