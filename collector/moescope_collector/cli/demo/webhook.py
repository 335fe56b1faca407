"""The demo's webhook: a real receiver on loopback, which prints what the collector posts to it."""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from rich.console import Console

from moescope_collector.cli.display.alerts import alert_text
from moescope_schema.addresses import DEFAULT_HOST


@contextmanager
def showing_webhook(console: Console) -> Iterator[str]:
    """Yields its URL."""
    path, started_s = f"/{secrets.token_hex(4)}", int(time.time())
    shown: set[tuple[str, str, str]] = set()

    def show(alert: dict[str, Any]) -> None:
        """A notification repeats the rest of its group, and may be about an earlier demo."""
        news = (alert["fingerprint"], alert["startsAt"], alert["status"])
        if news not in shown and datetime.fromisoformat(alert["startsAt"]).timestamp() >= started_s:
            shown.add(news)
            console.print("", "The webhook received:", sep="\n")
            console.print(alert_text(alert["labels"], alert["annotations"], alert["status"]), "", crop=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if self.path != path:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            for alert in json.loads(self.rfile.read(int(self.headers["content-length"])))["alerts"]:
                show(alert)
            self.send_response(HTTPStatus.NO_CONTENT)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((DEFAULT_HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, name="moescope-demo-webhook", daemon=True).start()
        try:
            yield f"http://{DEFAULT_HOST}:{server.server_port}{path}"
        finally:
            server.shutdown()
