"""Whole views, on a real collector's data."""

import re
from collections import Counter
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import INJECTED, MARKUP, chosen, point, settle
from moescope_dashboards.catalogue import dashboards
from moescope_schema.window import Bucket
from support import Collector, free_port, make_window, wait_until
from traffic import Traffic


@pytest.mark.parametrize("view", dashboards())
def test_every_view_draws_and_fits_a_phone(page, show, view):
    show(view=view)
    expect(page.locator("h1")).to_have_text(dashboards()[view].title)
    expect(page.locator(".panel h2")).to_have_text([panel.title for panel in dashboards()[view].panels])
    expect(page.locator(".problem:visible, .body:empty, .drawing:empty, #notice:visible")).to_have_count(0)
    assert not re.search(r"NaN|undefined|null|Infinity", page.locator("main").inner_text())

    page.set_viewport_size({"width": 375, "height": 700})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 375)


def test_the_page_fills_live_and_says_when_it_cannot(page, tmp_path):
    port = free_port()
    with Collector(tmp_path, port) as collector:
        page.goto(f"{collector.url}/?view=hot&panel=load&last_s=300")
        expect(page.locator("#welcome")).to_contain_text(f"MOESCOPE_URL={collector.url}")

        collector.send(make_window("m", [[2, 2, 2, 2], [1, 0, 6, 1]], layer_ids=np.array([3, 4], np.uint16)))
        expect(page.locator("#welcome")).to_be_hidden()
        expect(page.locator(".heatmap .area").first).to_be_visible()
        point(page, 5 / 8, 3 / 4, ".heatmap .area")
        expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Layer 4 . Expert 2.*3\.00"))

        # The chart is updated in place, and so is the value under the mouse.
        collector.send(make_window("m", [[0, 0, 0, 0], [0, 8, 0, 0]], layer_ids=np.array([3, 4], np.uint16)))
        expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Layer 4 . Expert 2.*1\.50"))
    expect(page.locator("#notice")).to_contain_text("The collector does not answer")
    expect(page.locator("#live")).to_have_text("Not live")
    expect(page.locator(".heatmap .area").first).to_be_visible()
    with Collector(tmp_path, port):
        expect(page.locator("#live")).to_have_text("Live")
        expect(page.locator("#notice:visible, .problem:visible")).to_have_count(0)


def test_a_first_recording_is_on_the_first_screen(page, tmp_path):
    with Collector(tmp_path) as collector:
        page.goto(collector.url)
        collector.send(make_window("m", [[150, 50]]))
        expect(page.locator("#panel-load .drawing")).to_contain_text("1.50")
        expect(page.locator("#panel-load")).to_be_in_viewport()
        expect(page.locator("#panel-tokens_now")).to_contain_text("10")
        expect(page.locator("#range summary")).to_have_text("Last 15 minutes")


def test_choices_go_to_the_url_and_to_the_queries_and_back_undoes_them(page, show, fleet):
    show(view="hot", panel="coldest")
    page.locator("#layer summary").click()
    with page.expect_request(re.compile(r"api/panels/hot/.*layer=2&layer=4")):
        for layer in "24":
            page.locator("#layer").get_by_label(layer, exact=True).check()
    page.reload()
    expect(page.locator("#layer summary")).to_contain_text("2, 4")

    page.locator("#range summary").click()
    page.get_by_role("link", name="Last 5 minutes").click()
    kept = {"model": [fleet.model], "view": ["hot"], "panel": ["coldest"]}
    assert chosen(page) == kept | {"layer": ["2", "4"], "last_s": ["300"]}
    page.locator("#range summary").click()
    page.get_by_label("From (UTC)").fill("2026-01-01T00:00")
    page.get_by_label("To (UTC)").fill("2026-01-01T01:00")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#range summary")).to_have_text("2026-01-01 00:00:00 to 01:00:00 UTC")
    assert (chosen(page)["since"], chosen(page)["until"]) == (["1767225600"], ["1767229200"])

    page.go_back()
    expect(page.locator("#range summary")).to_have_text("Last 5 minutes")
    page.get_by_role("link", name="Clear").click()
    expect(page.locator("#layer summary")).to_contain_text("All")


def test_a_wrong_link_says_what_is_wrong_and_offers_a_way_on(page, collector, show, fleet):
    page.goto(f"{collector.url}/?since=20&until=10&panel=alerts")
    expect(page.locator("#notice")).to_contain_text("must start before it ends")
    page.get_by_role("link", name="Show the last hour").click()
    expect(page.locator("#live")).to_have_text("Live")
    show(view="nonesuch", panel="alerts")
    expect(page.locator("#notice")).to_contain_text("There is no view named")
    show(model="nonesuch", panel="alerts")
    expect(page.locator("#notice")).to_contain_text("nonesuch has sent no routing")


def test_old_data_can_be_found(page, collector, show, name):
    collector.send(make_window(name, [[1, 3]], ago_s=5 * 86_400))
    wait_until(lambda: name in collector.http.get("/api/scope").text)
    show(model=name, view="hot", panel="load", since=None, until=None)
    expect(page.locator("#notice")).to_contain_text("ends 5 d ago")
    page.get_by_role("link", name="Show it").click()
    expect(page.locator("#notice")).to_be_hidden()
    expect(page.locator(".heatmap .drawing").first).to_contain_text("1.50")


def test_stored_names_stay_text(page, collector, show):
    marked = Traffic(model=MARKUP, minutes=1)
    windows = [
        replace(
            window,
            source=replace(window.source, replica=MARKUP + window.source.replica, revision=MARKUP),
            buckets=tuple(
                Bucket(each.phase, MARKUP + each.tenant, each.request_id and MARKUP)
                for each in window.buckets
            ),
        )
        for window in marked.windows
    ]
    marked.fill(collector, windows)
    show(since=marked.since - 60, until=marked.until, panel="alerts")
    page.locator("#model").select_option(label=MARKUP)
    for number in range(1, len(dashboards()) + 1):
        page.locator("nav a").nth(number - 1).click()
        settle(page)
        expect(page.locator(f"{INJECTED}, .problem:visible")).to_have_count(0)
        if chosen(page)["view"] in (["overview"], ["drift"], ["gpus"], ["health"]):
            expect(page.locator("#panels")).to_contain_text(MARKUP)
    assert chosen(page)["model"] == [MARKUP]


def test_a_failed_panel_and_a_stuck_one_hold_up_no_other_and_a_hidden_tab_asks_nothing(
    page, collector, fleet
):
    view = next(iter(dashboards().values()))
    failed, stuck, healthy = view.panels[:3]
    asked = Counter()
    page.on("request", lambda request: asked.update([urlsplit(request.url).path.rpartition("/")[2]]))
    page.route(
        f"**/{view.id}/{failed.id}?*", lambda route: route.fulfill(status=503, json={"detail": "Away."})
    )
    page.route(f"**/{view.id}/{stuck.id}?*", lambda route: None)
    page.clock.install()
    page.add_init_script("AbortSignal.timeout = () => new AbortController().signal")  # however far we skip
    page.goto(f"{collector.url}/?model={fleet.model}&last_s=900")

    def tick():
        page.clock.fast_forward(2500)
        page.wait_for_timeout(100)

    wait_until(lambda: tick() or asked[healthy.id] >= 3)
    expect(page.locator(".problem:visible")).to_have_text(["Away."])
    assert asked[stuck.id] == 1

    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    tick()
    before = asked["scope"]
    for _ in range(5):
        tick()
    assert asked["scope"] == before
    with page.expect_request("**/api/scope?*"):
        page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")

    page.route("**/api/scope?*", lambda route: None)  # as when the collector hangs
    wait_until(lambda: tick() or page.locator("#live").inner_text() == "Waiting")


def test_keys_choose_the_view_the_range_and_the_theme(page, show, fleet):
    show(view="gateway")  # the quickest
    page.keyboard.press("2")
    assert chosen(page)["view"] == [list(dashboards())[1]]
    page.keyboard.press("[")
    assert chosen(page)["until"] == [str((fleet.since + fleet.until) // 2)]

    page.locator(".enlarge").first.press("Enter")
    expect(page.locator(".panel")).to_have_count(1)
    page.keyboard.press("Escape")
    assert "panel" not in chosen(page)

    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.keyboard.press("t")
    page.reload()
    assert not is_dark()
