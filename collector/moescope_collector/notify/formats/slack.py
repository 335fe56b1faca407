"""A message for a Slack incoming webhook."""

import html
import re
from typing import Any
from urllib.parse import quote

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.formats.text import (
    cut,
    encoded,
    first_within,
    headline,
    links,
    subject,
    summary,
)
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.sending.post import Request
from moescope_collector.notify.settings import Slack

MAX_HEADER, MAX_SECTION, MAX_LINK = 150, 3000, 1400
MAX_BLOCK_BYTES = 11_000  # Slack refuses a message at about 13,000 characters
MAX_ALERTS = 20  # of two blocks each; a message takes 50
MAX_DESCRIBED = 3  # a larger group describes its first alert, and gives the others a line


def request(receiver: Slack, delivery: Delivery, external_url: str) -> Request:
    return Request(receiver.url.read(), encoded(payload(delivery)), success=(200,))


def payload(delivery: Delivery) -> dict[str, Any]:
    alerts = delivery.message
    counts = {"firing": len(delivery.firing), "resolved": len(delivery.resolved)}
    tally = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    entries = (
        _blocks(alert, is_described=place == 0 or len(alerts) <= MAX_DESCRIBED)
        for place, alert in enumerate(alerts[:MAX_ALERTS])
    )
    shown = first_within(entries, MAX_BLOCK_BYTES)
    blocks = [{"type": "header", "text": _plain(f"[{tally}] {subject(delivery)}", MAX_HEADER)}]
    blocks += [block for entry in shown for block in entry]
    if left_out := len(alerts) - len(shown):
        blocks.append({"type": "section", "text": _plain(f"And {left_out} more.", MAX_SECTION)})
    return {
        "text": _escaped(f"[{tally}] {headline(delivery, alerts[0])}", 500),  # what a phone shows
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": blocks,
    }


def _blocks(alert: Alert, is_described: bool) -> list[dict[str, Any]]:
    """Users' text goes only into plain text, where it can neither mention anyone nor pose as a link."""
    status = "resolved" if alert.state == "resolved" else alert.labels.get("severity", "firing")
    lines = [f"{status.capitalize()}: {summary(alert)}"]
    if is_described:
        description = alert.annotations.get("description", "").splitlines()
        lines += [line for line in description if line.rstrip(".") != summary(alert).rstrip(".")]
    labels = ", ".join(f"{k}={v}" for k, v in alert.labels.items() if k != "severity") or status
    footer = [_plain(labels, 500)]
    urls = {title: html.escape(quote(url, safe="%/:?#@&=+,;[]")) for title, url in links(alert).items()}
    if row := "  ".join(f"<{url}|{title}>" for title, url in urls.items() if len(url) <= MAX_LINK):
        footer.append({"type": "mrkdwn", "text": row, "verbatim": True})
    return [
        {"type": "section", "text": _plain("\n".join(lines).strip(), MAX_SECTION)},
        {"type": "context", "elements": footer},
    ]


def _plain(text: str, max_bytes: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, max_bytes), "emoji": False}


def _escaped(text: str, max_bytes: int) -> str:
    """Escaped first, since the limit counts the entities. The cut must not leave half of one."""
    return re.sub(r"&[a-z]*(\.\.\.)$", r"\1", cut(html.escape(text, quote=False), max_bytes))
