"""What other sites can do through a user's browser."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from browsing import REBOUND
from moescope_schema import wire
from support import make_window, otlp_request


@pytest.fixture
def other_origin(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


TRY_ALL = """async ([url, window, token]) => {
  const status = (path, options) =>
    fetch(url + path, options).then((r) => r.status || "opaque", () => "failed");
  const body = new Uint8Array(window);
  const json = { "content-type": "application/json", authorization: `Bearer ${token}` };
  const sheet = document.createElement("link");
  Object.assign(sheet, { rel: "stylesheet", href: `${url}/assets/page.css` });
  return [
    await status("/api/routing"),
    await status("/openapi.json", { mode: "no-cors" }),
    await status("/v1/logs", { method: "POST", body, headers: { "content-type": "application/x-protobuf" } }),
    await status("/v1/logs", { method: "POST", body, mode: "no-cors" }),
    await status("/api/sql", { method: "POST", body: '{"sql": "SELECT 1"}', headers: json }),
    await new Promise((done) => {
      sheet.onload = () => done("loaded");
      sheet.onerror = () => done("failed");
      document.head.append(sheet);
    }),
  ];
}"""


def test_a_page_on_another_origin_can_only_link(page, collector, name, other_origin):
    arguments = [collector.url, list(otlp_request(wire.encode(make_window(name, [[1]])))), collector.token]
    page.goto(other_origin)
    assert page.evaluate(TRY_ALL, arguments) == ["failed"] * 6
    assert not collector.trace(name)

    page.set_content(f"<iframe src='{collector.url}'></iframe><a href='{collector.url}'>link</a>")
    assert page.frames[1].url.startswith("chrome-error:")
    page.locator("a").click()
    expect(page).to_have_title(re.compile("moescope"))
    assert page.evaluate(TRY_ALL, arguments) == [200, 200, 200, 415, 200, "loaded"]  # its own origin
    assert collector.trace(name)


def test_a_name_pointed_at_loopback_gets_nothing(browser, collector, name):
    url = collector.url.replace("127.0.0.1", REBOUND)
    arguments = [url, list(otlp_request(wire.encode(make_window(name, [[1]])))), "guess"]
    # With a password to try, the browser does not wait for the user to type one.
    with browser.new_page(http_credentials={"username": "", "password": "guess"}) as page:
        page.goto(f"{url}/healthz")
        assert page.evaluate(TRY_ALL, arguments) == [401] * 5 + ["failed"]
    assert not collector.trace(name)
