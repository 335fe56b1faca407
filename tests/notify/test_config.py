"""The config file, and `moescope test-alert`."""

import json
import re
import signal
import subprocess

import pytest

from moescope_collector.errors import UserError
from moescope_collector.notify.receivers import receivers_in
from moescope_collector.settings import load_settings
from support import MOESCOPE, environment, free_port, moescope, only_message

HOOK = '[[notify.receivers]]\nname = "a"\ntype = "webhook"\n'
URL = 'url = "http://127.0.0.1:1/s3cret"\n'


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
        (HOOK + URL + 'routing_key = "s3cret"', "'routing_key' is not a setting"),
        (HOOK + URL + 'min_severty = "info"', "Did you mean min_severity?"),
        ('[notify]\nrepeat_intervall = "1h"', "Did you mean repeat_interval?"),
        (HOOK + URL + 'headers = { "Bearer s3cret" = "x" }', "a header's name"),
        (HOOK + URL + 'headers = { Content-Length = "1" }', "sets Content-Length itself"),
        (HOOK + URL + 'min_severity = "page"', "'critical', 'warning' or 'info'"),
        (HOOK + URL + "match = { model = [] }", "must be a pattern"),
        (HOOK + URL + 'match = { modle = "x" }', "in receivers.0.match. Did you mean model?"),
        (HOOK + URL + 'exclude = { alertname = "HotExperts" }', "Did you mean HotExpert?"),
        ('[notify]\ngroup_by = ["*", "alertName"]', "in group_by. Did you mean alertname?"),
        (HOOK + URL + HOOK + URL, "receivers has 'a' twice"),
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
