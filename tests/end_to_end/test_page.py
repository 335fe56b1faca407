"""The page, in a real browser."""

import os
import shutil
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support import Collector, make_window

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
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
