"""The page, in a real browser."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from moescope_schema import wire
from support import Collector, make_window, otlp_request

expect.set_options(timeout=20_000)

REBOUND = "rebound.test"  # a site's name, which its owner has pointed at loopback


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    rules = [f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=rules) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def test_the_page_shows_routing_live_and_says_when_it_cannot(page, tmp_path):
    with Collector(tmp_path) as collector:
        page.goto(collector.url)
        expect(page.locator("#message")).to_contain_text("No routing in this range yet")

        layers = np.array([3, 4], np.uint16)
        collector.send(make_window("m", [[2, 2, 2, 2], [1, 0, 6, 1]], layer_ids=layers))
        hottest = page.locator("#hot tr").first.locator("td")
        expect(hottest).to_have_text(["4", "2", "6", "75.0%", "3.00×", "0.250", "75.0 µs"])  # noqa: RUF001

        plot = page.locator("#heatmap .nsewdrag").bounding_box()
        page.mouse.move(plot["x"] + plot["width"] * 5 / 8, plot["y"] + plot["height"] * 3 / 4)
        expect(page.locator("#heatmap .hovertext")).to_contain_text("Layer 4, expert 26 tokens")

        collector.send(make_window("m", [[92, 0, 0, 0], [0, 0, 0, 0]], layer_ids=layers, layer_us=None))
        expect(hottest.nth(2)).to_have_text("94")
    expect(page.locator("#message")).to_contain_text("The collector does not answer")


def test_the_model_and_range_can_be_chosen_and_names_stay_text(page, collector, name):
    markup = "<img src=x onerror=document.title='run'><script>document.title='run'</script>"
    collector.send(
        make_window(name, [[1, 2]]), make_window(markup, [[7, 0]]), make_window(markup, [[70, 0]], ago_s=600)
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{collector.url}/?{urlencode({'model': name})}")
    expect(page.locator("#status")).to_contain_text("3 picks")
    page.locator("#model").select_option(label=markup)
    expect(page.locator("#status")).to_contain_text("77 picks")
    page.locator("#last_s").select_option(label="5 minutes")
    page.reload()
    expect(page.locator("#hot td").nth(2)).to_have_text("7")
    assert page.title() == "moescope"
    assert all(url.startswith((collector.url, "data:", "blob:")) for url in requested)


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
  const script = document.createElement("script");
  script.src = `${url}/assets/plotly.min.js`;
  return [
    await status("/api/routing"),
    await status("/openapi.json", { mode: "no-cors" }),
    await status("/v1/logs", { method: "POST", body, headers: { "content-type": "application/x-protobuf" } }),
    await status("/v1/logs", { method: "POST", body, mode: "no-cors" }),
    await status("/api/sql", { method: "POST", body: '{"sql": "SELECT 1"}', headers: json }),
    await new Promise((done) => {
      script.onload = () => done("ran");
      script.onerror = () => done("failed");
      document.head.append(script);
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
    expect(page).to_have_title("moescope")
    assert page.evaluate(TRY_ALL, arguments) == [200, 200, 200, 415, 200, "ran"]  # as its own origin
    assert collector.trace(name)


def test_a_name_pointed_at_loopback_gets_nothing(browser, collector, name):
    url = collector.url.replace("127.0.0.1", REBOUND)
    arguments = [url, list(otlp_request(wire.encode(make_window(name, [[1]])))), "guess"]
    # With a password to try, the browser does not wait for the user to type one.
    with browser.new_page(http_credentials={"username": "", "password": "guess"}) as page:
        page.goto(f"{url}/healthz")
        assert page.evaluate(TRY_ALL, arguments) == [401] * 5 + ["failed"]
    assert not collector.trace(name)
