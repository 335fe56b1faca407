"""What each kind of receiver is sent, and how its answers are read."""

import base64
import json
import ssl
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook, WebhookVerificationError

from inbox import BASE, NOW, Inbox, alert
from moescope_collector.notify.formats import slack
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.receivers import send
from moescope_collector.notify.sending import post
from moescope_collector.notify.settings import NotifySettings
from support import free_port

KEYS = ["whsec_" + base64.b64encode(bytes([byte]) * 32).decode() for byte in range(3)]
GROUP = {"alertname": "HotExpert", "model": "dsv3"}
FIRING, RESOLVED = alert(expert="1"), alert(state="resolved", expert="2")


def delivery(*alerts, kind="firing"):
    return Delivery("one", GROUP, kind, alerts or (FIRING,), NOW)


def deliver(kind, url, *alerts, **settings):
    settings |= {"routing_key": "R0UTING"} if kind == "pagerduty" else {}
    (receiver,) = NotifySettings(receivers=[{"name": "one", "type": kind, "url": url} | settings]).receivers
    return send(receiver, delivery(*alerts), BASE)


def wordy(number, text, **fields):
    each = alert(expert=str(number), **fields)
    return replace(each, annotations=each.annotations | {"summary": text, "description": text})


def test_a_webhook_gets_the_whole_group(inbox):
    hidden = alert(expert="3", is_muted=True)
    deliver(
        "webhook", inbox.url + "/in/?a=b", FIRING, RESOLVED, hidden, headers={"Authorization": "Bearer x"}
    )
    (request,) = inbox.requests
    assert (request.path, request.headers["authorization"]) == ("/in/?a=b", "Bearer x")
    assert request.headers["content-type"] == "application/json"
    body = request.json
    assert (body["status"], body["commonLabels"]) == ("firing", GROUP | {"severity": "warning"})
    assert [(each["status"], each["startsAt"], each["endsAt"]) for each in body["alerts"]] == [
        ("firing", "2027-01-15T08:00:00Z", "0001-01-01T00:00:00Z"),
        ("resolved", "2027-01-15T08:00:00Z", "2027-01-15T08:00:30Z"),
    ]
    assert json.loads(body["alerts"][0]["annotations"]["details"]) == FIRING.details


def test_each_of_several_secrets_verifies_and_no_other(inbox):
    deliver("webhook", inbox.url, wordy(1, "模型 \U0001f525"), secret=" ".join(KEYS[:2]))
    body, headers = inbox.requests[0].body, dict(inbox.requests[0].headers)
    for key in KEYS[:2]:
        assert Webhook(key).verify(body, headers)["version"] == "4"
    with pytest.raises(WebhookVerificationError):
        Webhook(KEYS[2]).verify(body, headers)


def test_a_secrets_file_is_read_for_each_attempt(inbox, tmp_path):
    file = tmp_path / "url"
    assert deliver("slack", {"file": str(file)}).verdict == "retry"
    file.write_text(f"\ufeff{inbox.url}\r\n")
    assert deliver("slack", {"file": str(file)}).verdict == "accepted"


def test_numbers_that_json_lacks_become_null(inbox):
    deliver("webhook", inbox.url, replace(FIRING, details={"ratio": float("inf"), "p": float("nan")}))
    assert inbox.requests[0].json["alerts"][0]["annotations"]["details"] == '{"ratio":null,"p":null}'


def test_a_huge_group_fits_each_limit_and_says_what_is_left_out(inbox):
    alerts = [*(wordy(number, "é" * 3000) for number in range(200)), RESOLVED]
    for kind in ("webhook", "pagerduty", "slack"):
        deliver(kind, inbox.url, *alerts)
    hook, pager, chat = inbox.requests
    assert len(hook.body) < 1_000_000
    assert hook.json["truncatedAlerts"] + len(hook.json["alerts"]) == 201
    assert hook.json["alerts"][-1]["status"] == "resolved"
    assert len(pager.body) < 512_000
    assert len(pager.json["payload"]["summary"].encode()) <= 1024
    assert pager.json["payload"]["summary"].endswith("... (and 199 more)")
    assert chat.json["blocks"][-1]["text"]["text"] == f"And {201 - len(chat.json['blocks']) // 2 + 1} more."


def test_slack_gets_a_title_the_story_and_links():
    message = slack.payload(delivery(FIRING, RESOLVED))
    assert message["text"] == "[1 firing, 1 resolved] HotExpert on dsv3: HotExpert holds"
    assert message["blocks"][1]["text"]["text"] == "Warning: HotExpert holds\nIt was 0.4%.\nIt is 10%."
    assert message["blocks"][2]["elements"][1]["text"] == (
        f"<{BASE}/?view=drift&amp;model=dsv3|Dashboard>  <{BASE}/runbooks#hotexpert|Runbook>"
    )
    assert message["blocks"][3]["text"]["text"].startswith("Resolved: ")


def test_slack_says_nothing_twice():
    message = slack.payload(delivery(wordy(1, "HotExpert: 2 is above 1")))
    assert message["text"] == "[1 firing] HotExpert on dsv3: 2 is above 1"
    assert message["blocks"][1]["text"]["text"] == "Warning: HotExpert: 2 is above 1"


PIECES = ["<!channel>", "<http://x|y>", "&", "*", "|", ">", "\n", " ", "\0", "\U0001f525", '"', "a" * 149]


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.sampled_from([1, 30, 4000]), st.integers(1, 60))
def test_users_text_stays_text_within_slacks_limits(pieces, times, count):
    text = "".join(pieces) * times
    alerts = [wordy(number, text, model=text[:300]) for number in range(count)]
    alerts[0].annotations["dashboard_url"] = f"{BASE}/{text}"
    message = slack.payload(delivery(*alerts))
    header, *blocks = message["blocks"]
    assert 2 <= len(blocks) < 50
    assert len(header["text"]["text"]) <= 150
    texts = [each for block in message["blocks"] for each in block.get("elements") or [block["text"]]]
    assert sum(len(each["text"]) for each in texts) < 12_000
    for each in [*texts, {"type": "plain_text", "text": message["text"]}]:
        assert 0 < len(each["text"]) <= 3000
        links = each["text"].count("|") if each["type"] == "mrkdwn" else 0
        assert each["text"].count("<") == each["text"].count(">") == links <= 2
        assert each["text"].count("&") == sum(map(each["text"].count, ("&amp;", "&lt;", "&gt;")))


def test_pagerduty_gets_one_incident_for_a_group(new_inbox):
    inbox = new_inbox(202)
    assert deliver("pagerduty", inbox.url, FIRING, alert(severity="critical")).verdict == "accepted"
    deliver("pagerduty", inbox.url, RESOLVED, replace(FIRING, is_muted=True))
    deliver("pagerduty", inbox.url, RESOLVED)
    trigger, resolve = inbox.wait(2)
    assert resolve == {"routing_key": "R0UTING", "dedup_key": trigger["dedup_key"], "event_action": "resolve"}
    assert len(trigger["dedup_key"]) <= 255
    assert (trigger["routing_key"], trigger["event_action"]) == ("R0UTING", "trigger")
    assert [trigger["payload"][name] for name in ("summary", "source", "severity", "class")] == [
        "HotExpert on dsv3: HotExpert holds (and 1 more)",
        "dsv3",
        "critical",
        "HotExpert",
    ]
    assert [link["text"] for link in trigger["links"]] == ["Dashboard", "Runbook"]


@pytest.mark.parametrize("path", ["/am", "/am/", "/am/api/v2/alerts"])
def test_alertmanagers_address_may_have_a_prefix_or_the_path(inbox, path):
    deliver("alertmanager", inbox.url.replace("//", "//me:p%40ss@") + path)
    assert inbox.requests[0].path == "/am/api/v2/alerts"
    assert inbox.requests[0].headers["authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


@pytest.mark.parametrize(
    ("kind", "verdicts"),
    [
        ("webhook", {200: "accepted", 204: "accepted", 400: "refused", 408: "retry", 500: "retry"}),
        ("slack", {200: "accepted", 404: "refused", 410: "refused", 429: "retry"}),
        ("pagerduty", {202: "accepted", 200: "refused", 400: "refused", 429: "retry", 503: "retry"}),
        ("alertmanager", {200: "accepted", 400: "refused", 500: "retry"}),
    ],
)
def test_each_service_has_its_own_codes(inbox, kind, verdicts):
    inbox.replies = [(status, {}, b"") for status in verdicts]
    assert {status: deliver(kind, inbox.url).verdict for status in verdicts} == verdicts


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(new_inbox, status):
    target = new_inbox()
    answer = deliver("webhook", new_inbox((status, {"location": target.url}, b"")).url)
    assert (answer.verdict, target.requests) == ("refused", [])
    assert "redirects are not followed" in answer.text


def test_retry_after_is_seconds_or_a_date_and_is_bounded(inbox):
    waits = {
        "7": 7,
        "-1": 0,
        "1e99": 3600,
        "nan": 0,
        "soon": 0,
        formatdate(time.time() + 900, usegmt=True): 900,
    }
    for header, wait_s in waits.items():
        inbox.reply = (503, {"retry-after": header}, b"")
        assert deliver("slack", inbox.url).retry_after_s == pytest.approx(wait_s, rel=0.1)


def test_silence_and_a_closed_port_are_told_apart(new_inbox, monkeypatch):
    closed = deliver("webhook", f"http://127.0.0.1:{free_port()}/x")
    assert (closed.verdict, closed.text) == ("retry", "Cannot connect: Connection refused")
    monkeypatch.setattr(post, "TIMEOUT_S", 0.2)
    assert deliver("webhook", new_inbox("hang").url).verdict == "unanswered"


def test_an_endless_answer_is_cut_and_made_printable(new_inbox):
    answer = deliver("webhook", new_inbox((500, {"content-length": 2**40}, b"\x1b[2J\xff\n" * 9000)).url)
    assert answer.verdict == "retry"
    assert answer.text.isprintable()
    assert len(answer.text) < 250


def test_an_answer_that_quotes_the_request_is_scrubbed(inbox):
    login = base64.b64encode(b"user:hunter2").decode()
    quoted = f"no_service: %2Fservices%2FT0KEN4711 t0ken4711 hunter2 Basic {login} R0UTING"
    inbox.reply = (404, {}, quoted.encode())
    answer = deliver("pagerduty", inbox.url.replace("//", "//user:hunter2@") + "/services/T0KEN4711")
    assert answer.text == "HTTP 404 Not Found: no_service: %***%*** *** *** Basic *** ***"


def test_certificates_are_checked(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setattr(post, "_certificates", post._certificates.__wrapped__)
    with Inbox() as inbox:
        inbox.socket = context.wrap_socket(inbox.socket, server_side=True)
        url = inbox.url.replace("http", "https")
        assert "certificate verify failed" in deliver("webhook", url).text
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        assert "SSL_CERT_FILE (FileNotFoundError)" in deliver("webhook", url).text
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert deliver("webhook", url).verdict == "accepted"
