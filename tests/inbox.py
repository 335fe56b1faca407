"""Receivers of notifications on loopback: a server that keeps what it gets, and Debian's Alertmanager."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
import pytest

from moescope_collector.alerts.alert import Alert
from support import free_port, wait_until

NOW = 1_800_000_000
BASE = "http://moescope.example"


def alert(name="HotExpert", state="firing", starts_s=NOW, is_muted=False, ends_s=None, **labels):
    return Alert(
        {"alertname": name, "severity": "warning", "model": "dsv3"} | labels,
        state,
        starts_s,
        ends_s or (starts_s + 30 if state == "resolved" else None),
        {
            "summary": f"{name} holds",
            "description": "It was 0.4%.\nIt is 10%.",
            "dashboard_url": f"{BASE}/?view=drift&model=dsv3",
            "runbook_url": f"{BASE}/runbooks#{name.lower()}",
        },
        {"share": 0.1},
        is_muted,
    )


class Received(NamedTuple):
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Inbox(ThreadingHTTPServer):
    """It gives each of `replies`, and then `reply`: a status, `(status, headers, body)`, or "hang"."""

    def __init__(self, reply=200, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reply, self.replies = reply, []
        self.requests, self.accepted = [], []
        self.release = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()

    def wait(self, count):
        """The bodies that it has accepted, once there are that many."""
        wait_until(lambda: len(self.accepted) >= count, 60)
        return [each.json for each in self.accepted]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        received = Received(self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.replies.pop(0) if self.server.replies else self.server.reply
        self.server.requests.append(received)
        if reply == "hang":
            self.server.release.wait(120)
            return
        status, headers, body = reply if isinstance(reply, tuple) else (reply, {}, b"ok")
        if status < 300:
            self.server.accepted.append(received)
        with suppress(ConnectionError):
            self.send_response(status)
            for header in ({"content-length": len(body)} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)
        if "content-length" in headers:  # it promised more
            self.server.release.wait(120)

    def log_message(self, *_):
        pass


@contextmanager
def alertmanager(folder, webhook_url):
    """Yields a client of an Alertmanager that passes every change on to the webhook at once."""
    if not (program := shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")):
        pytest.skip("needs prometheus-alertmanager")
    config = {
        "route": {
            "receiver": "hook",
            "group_by": ["alertname", "model"],
            "group_wait": "0s",
            "group_interval": "1s",
        },
        "receivers": [{"name": "hook", "webhook_configs": [{"url": webhook_url}]}],
    }
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = {
        "config.file": folder / "alertmanager.yml",
        "storage.path": folder / "alertmanager",
        "web.listen-address": address,
        "cluster.listen-address": "",
        "log.level": "error",
    }
    process = subprocess.Popen([program, *(f"--{name}={value}" for name, value in options.items())])

    def is_ready():
        with suppress(httpx.TransportError):
            return client.get("/-/ready").is_success

    try:
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            wait_until(is_ready)
            yield client
    finally:
        process.kill()
        process.wait()
