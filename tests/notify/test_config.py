"""The config file, `moescope test-alert`, and the examples in the manual."""

import json
import re
import signal
import subprocess
from contextlib import closing

import pytest

from inbox import BASE, NOW, alert
from moescope_collector.errors import UserError
from moescope_collector.notify.formats.webhook import payload
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.receivers import receivers_in, route_of
from moescope_collector.settings import load_settings
from support import MOESCOPE, ROOT, environment, free_port, moescope, only_message

HOOK = '[[notify.receivers]]\nname = "a"\ntype = "webhook"\n'
URL = 'url = "http://127.0.0.1:1/s3cret"\n'


def example(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs/notifications.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def config(tmp_path):
    def write(text="", **receivers):
        for name, (kind, url) in receivers.items():
            text += f'[[notify.receivers]]\nname = "{name}"\ntype = "{kind}"\nurl = "{url}"\n'
            text += 'routing_key = "s3cret"\n' * (kind == "pagerduty") + 'match = { model = "none" }\n'
        (tmp_path / "moescope.toml").write_text(text)
        return tmp_path / "moescope.toml"

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HOOK, "url: Field required"),
        (HOOK + 'url = "example.com/s3cret"', "must look like https://host/path"),
        (HOOK + 'url = "http://a:s3cret/x@host"', "password percent-encoded"),
        (HOOK + 'url = "http://host/s3cret\\nx"', "one line of printable ASCII"),
        (HOOK + "url = 5", 'must be text, { env = "NAME" }'),
        (HOOK + "url = {}", "must be text"),
        (HOOK + 'url = { file = "relative" }', "/absolute/path"),
        (HOOK + 'url = { file = "/a", env = "B" }', "must be text"),
        (HOOK + 'url = { env = "http://host/s3cret" }', "the name of a variable"),
        (HOOK + 'url = { env = "NOT_SET" }', "Receiver a, url: NOT_SET: it is empty or not set"),
        (HOOK + 'url = { file = "/no/such/file" }', "/no/such/file: No such file"),
        (HOOK + URL + 'secret = "s3cret"', "24 to 64 bytes in base64"),
        (HOOK + URL + 'routing_key = "s3cret"', "routing_key: Extra inputs"),
        (HOOK + URL + 'headers = { "Bearer s3cret" = "x" }', "a header's name"),
        (HOOK + URL + 'headers = { Content-Length = "1" }', "sets Content-Length itself"),
        (HOOK + URL + 'min_severity = "page"', "'critical', 'warning' or 'info'"),
        (HOOK + URL + "match = { model = [] }", "must be a pattern"),
        (HOOK + URL + 'match = { modle = "x" }', "in receivers.0.match. Did you mean model?"),
        (HOOK + URL + 'exclude = { alertname = "HotExperts" }', "Did you mean HotExpert?"),
        ('[notify]\ngroup_by = ["*", "alertName"]', "in group_by. Did you mean alertname?"),
        (HOOK + URL + HOOK + URL, "two receivers are named 'a'"),
        (HOOK.replace("webhook", "email") + URL, "'webhook', 'slack', 'pagerduty', 'alertmanager'"),
        (HOOK.replace('type = "webhook"', "") + URL, "needs a type"),
        (HOOK.replace("[[", "[").replace("]]", "]") + URL, "[[notify.receivers]]"),
        (HOOK.replace('"a"', '"a\\nb"') + URL, "a name is 1 to 64"),
        ('[notify]\nrepeat_interval = "often"', "repeat_interval: it must be a length of time"),
        ("[notify]\nrepeat_interval = 0", "at least 1s"),
        ('[notify]\nrepeat_interval = "15d"', "at most 14d"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(config, tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(message)) as refusal:
        receivers_in(load_settings(config(text)).notify, tmp_path)
    assert "s3cret" not in str(refusal.value)


def test_the_manuals_config_file(config, tmp_path, monkeypatch):
    monkeypatch.setenv("PAGERDUTY_KEY", "s3cret")
    monkeypatch.setenv("AUTOMATION_AUTH", "Bearer s3cret")
    (tmp_path / "slack-url").write_text("http://127.0.0.1:1/s3cret\n")
    settings = load_settings(config(example("toml").replace("/run/secrets", str(tmp_path))))
    receivers = receivers_in(settings.notify, tmp_path)
    routes = [route_of(each, settings.notify) for each in receivers]
    assert [route.takes(alert(model="qwen3-30b")) for route in routes] == [False, True, True, True]
    assert [route.repeat_interval_s for route in routes] == [14_400, 14_400, 14_400, 60]
    assert routes[1].group_by == ["model"]
    assert receivers[0].url.read() == "https://events.pagerduty.com/v2/enqueue"
    assert not re.search("s3cret|example.com", repr(receivers) + settings.model_dump_json())


def test_the_manuals_payload_and_query(database):
    def elided(actual, shown):
        if isinstance(actual, dict):
            return {name: elided(value, shown[name]) for name, value in actual.items()}
        return (
            list(map(elided, actual, shown))
            if isinstance(actual, list)
            else shown
            if shown == "..."
            else actual
        )

    shown = json.loads(example("json"))
    delivery = Delivery("automation", shown["groupLabels"], "firing", (alert(),), NOW)
    assert elided(payload(delivery, BASE), shown) == shown
    with closing(database.new_reader()) as reader:
        assert reader.query(example("sql")).result_rows == []


def test_one_variable_makes_a_signed_webhook(inbox, tmp_path):
    result = moescope(tmp_path / "new", "test-alert", MOESCOPE_WEBHOOK_URL=inbox.url)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "default-webhook  firing    ok      HTTP 200 OK: ok",
        "default-webhook  resolved  ok      HTTP 200 OK: ok",
    ]
    for request, status in zip(inbox.requests, ("firing", "resolved"), strict=True):
        secret = (tmp_path / "new/webhook-secret").read_text().strip()
        names = {"secret": secret, "body": request.body, "headers": dict(request.headers)}
        exec(example("python"), names)
        assert names["notification"]["status"] == status
        assert names["notification"]["commonAnnotations"]["summary"].startswith("TEST")


def test_it_says_what_each_receiver_answered(config, new_inbox, tmp_path):
    pager, chat = new_inbox(202), new_inbox((404, {}, b"no_service"))
    file = config(
        pager=("pagerduty", pager.url),
        chat=("slack", f"{chat.url}/s3cret"),
        dead=("alertmanager", f"http://127.0.0.1:{free_port()}"),
    )
    result = moescope(tmp_path, "test-alert", "--config", file, "--json", "--severity", "critical")
    assert only_message(result) == "moescope: The test failed for chat, dead."
    assert [tuple(each.values()) for each in json.loads(result.stdout)] == [
        ("pager", "pagerduty", "firing", True, 202, "HTTP 202 Accepted: ok"),
        ("chat", "slack", "firing", False, 404, "HTTP 404 Not Found: no_service"),
        ("dead", "alertmanager", "firing", False, None, "Cannot connect: Connection refused"),
        ("pager", "pagerduty", "resolved", True, 202, "HTTP 202 Accepted: ok"),
    ]
    assert pager.requests[0].json["payload"]["severity"] == "critical"


def test_an_interrupted_test_is_still_resolved(config, new_inbox, tmp_path):
    chosen, other = new_inbox(), new_inbox()
    file = config(chosen=("webhook", chosen.url), other=("webhook", other.url))
    command = [*MOESCOPE, "test-alert", "--config", file, "--receiver", "chosen", "--hold", "5m"]
    with subprocess.Popen(command, env=environment(tmp_path), stderr=subprocess.PIPE, text=True) as process:
        assert "Resolving in 5m" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
    assert (process.returncode, other.requests) == (0, [])
    assert [body["status"] for body in chosen.wait(2)] == ["firing", "resolved"]


def test_it_needs_a_receiver_that_exists(config, tmp_path):
    assert "Set MOESCOPE_WEBHOOK_URL" in only_message(moescope(tmp_path, "test-alert"))
    result = moescope(tmp_path, "test-alert", "--config", config(HOOK + URL), "--receiver", "b")
    assert only_message(result) == "moescope: There is no receiver named 'b'. These are: a."
