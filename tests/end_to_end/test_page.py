"""The page, in a real browser."""

import os
import re
import shutil
import threading
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.types import Column, Kind, Limits, Link, Panel, Unit
from moescope_schema import wire
from moescope_schema.window import Bucket
from support import Collector, free_port, make_window, otlp_request, wait_until
from traffic import Traffic

expect.set_options(timeout=20_000)

REBOUND = "rebound.test"  # a site's name, which its owner has pointed at loopback
OWN = ("http://127.0.0.1:", "data:", "blob:")
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)><a href='/x'>'\"\\</a>"
INJECTED = "body script, img[src=x], a[href='/x'], svg a"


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
    """It fails the test on an error, a breach of the security policy, a dialog or a request to elsewhere."""
    with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(OWN) or faults.append(request.url))
        yield page
        assert not faults


@pytest.fixture(scope="module")
def fleet(collector):
    return Traffic(model="page-fleet", minutes=8).fill(collector)


@pytest.fixture
def show(page, collector, fleet):
    """Opens the page on the fleet's range, and waits for every panel."""

    def show(**parameters):
        chosen = {"model": fleet.model, "since": fleet.since, "until": fleet.until} | parameters
        given = {key: value for key, value in chosen.items() if value is not None}
        page.goto(f"{collector.url}/?{urlencode(given, doseq=True)}")
        settle(page)

    return show


@pytest.fixture
def show_alone(page, show):
    """The same with one panel of the test's own, and the rows that it gives."""

    def show_alone(kind, rows, x=None, events=(), **fields):
        def change_catalogue(route):
            catalogue = route.fetch().json()
            first = catalogue["dashboards"][0]
            plain = Panel(title="Own", explanation="", query="own", kind=kind, empty="Nothing.", **fields)
            first["panels"] = [asdict(plain) | {"id": "own", "parameters": [], "ignores": ["tenant"]}]
            route.fulfill(json=catalogue)

        page.route("**/api/catalogue*", change_catalogue)
        page.route("**/api/panels/*/own?*", lambda route: route.fulfill(json={"rows": rows, "x": x}))
        page.route("**/api/annotations/*", lambda route: route.fulfill(json={"rows": []}))
        page.route("**/api/annotations/alerts?*", lambda route: route.fulfill(json={"rows": events}))
        show()

    return show_alone


def settle(page):
    expect(page.locator(".panel").first).to_be_attached()
    expect(page.locator(".panel[aria-busy]:visible")).to_have_count(0)


def chosen(page):
    url = page.evaluate("location.href")  # page.url hears of a change a moment later
    return parse_qs(urlsplit(url).query, keep_blank_values=True)


def point(page, x, y, area=".area"):
    """Moves the mouse to these shares of a chart's width and height."""
    expect(page.locator(".drawing svg").first).to_be_attached()
    page.locator(area).first.scroll_into_view_if_needed()
    box = page.locator(area).first.bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])


def drag(page, start, end):
    point(page, start, 0.5)
    page.mouse.down()
    point(page, end, 0.5)
    page.mouse.up()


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


def test_a_heatmap_can_be_read_zoomed_and_drilled_into_by_mouse_and_keys(page, show_alone):
    values = np.arange(58 * 256).reshape(58, 256).tolist()
    values[0][0] = None
    rows = [{"y": str(layer + 3), "values": line} for layer, line in enumerate(values)]
    link = Link("hot", {"layer": "y"})
    show_alone(Kind.HEATMAP, rows, list(range(256)), unit=Unit.COUNT, axes=("Expert", "Layer"), link=link)
    point(page, 200.5 / 256, 40.5 / 58)
    expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Layer 43 . Expert 200.*10,440"))

    drag(page, 16.5 / 256, 23.5 / 256)
    expect(page.locator(".xtick")).to_have_text([str(expert) for expert in range(16, 24)])
    page.get_by_role("button", name="Show all").click()

    page.locator(".area").press("ArrowRight")
    expect(page.locator("#tooltip b")).to_have_text("\N{EN DASH}")
    for key in ("ArrowRight", "Shift+ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Layer 13 . Expert 1.*2,561"))
    page.keyboard.press("Enter")
    assert (chosen(page)["view"], chosen(page)["layer"]) == (["hot"], ["13"])

    page.go_back()
    point(page, 0.5, 0.5 / 58)
    page.mouse.down()
    page.mouse.up()
    assert (chosen(page)["view"], chosen(page)["layer"]) == (["hot"], ["3"])


def test_a_series_shows_values_silences_and_events_and_a_drag_zooms(page, show_alone, fleet):
    times = [fleet.since + 10 * step for step in (*range(12), *range(24, 48))]
    rows = [{"time": at, "series": each, "value": 0.5} for at in times for each in "ab"]
    events = [{"time": fleet.since + 300, "timeEnd": fleet.since + 400, "text": "HotExpert"}]
    show_alone(Kind.SERIES, rows, events=events, unit=Unit.SHARE)
    expect(page.locator(".js-line")).to_have_count(4)  # each is broken in two
    point(page, 0.75, 0.5)
    expect(page.locator("#tooltip")).to_contain_text(re.compile("a50.0%b50.0%.HotExpert"))
    page.locator("footer button").first.click()
    expect(page.locator(".js-line")).to_have_count(2)
    page.locator("#annotations a").click()
    expect(page.locator(".event")).to_have_count(0)

    drag(page, 0.25, 0.5)
    zoomed = [int(chosen(page)[end][0]) - fleet.since for end in ("since", "until")]
    assert zoomed == pytest.approx([120, 240], abs=2)


def test_a_stack_does_not_draw_the_unknown_as_zero(page, show_alone, fleet):
    values = [1, 1, None, None, 1, 1]
    rows = [{"time": fleet.since + 60 * n, "series": "a", "value": each} for n, each in enumerate(values)]
    show_alone(Kind.SERIES, rows, is_stacked=True)
    expect(page.locator(".js-line")).to_have_count(2)
    show_alone(Kind.SERIES, rows[2:4], is_stacked=True)
    expect(page.locator(".empty")).to_have_text("Nothing.")


def test_a_table_sorts_and_links_and_says_what_it_is_not_filtered_by(page, show, show_alone):
    rows = [{"tenant": "b", "n": 9.0}, {"tenant": "a", "n": None}, {"tenant": "c&d=", "n": 10.0}]
    columns = Column("tenant", "Tenant"), Column("n", "Tokens", Unit.COUNT)
    show_alone(Kind.TABLE, rows, columns=columns, link=Link(next(iter(dashboards())), {"tenant": "tenant"}))
    page.get_by_role("button", name="Tokens").click()
    expect(page.locator("td:first-child")).to_have_text(["c&d=", "b", "a"])
    page.get_by_role("link", name="c&d=").click()
    assert chosen(page)["tenant"] == ["c&d="]
    expect(page.locator(".tag")).to_have_text("Not filtered by tenant")


@pytest.mark.parametrize(("value", "level"), [(1, "ok"), (0.95, "warning"), (0.5, "critical")])
def test_a_stat_says_its_level_in_words(page, show_alone, value, level):
    show_alone(Kind.STAT, [{"value": value}], unit=Unit.SHARE, limits=Limits(warning=0.99, critical=0.9))
    expect(page.locator(".body")).to_contain_text(re.compile(f"{value:.1%}.{level}"))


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


@pytest.mark.parametrize("kind", [Kind.SERIES, Kind.HEATMAP, Kind.BARS, Kind.TABLE])
def test_names_stay_text_in_axes_keys_and_hover_labels(page, show_alone, fleet, kind):
    name = "<b>&lt;</b><br>%{y}"  # short enough for an axis
    row = {"time": fleet.since, "value": 1, "values": [1]} | dict.fromkeys(("series", "y", "label"), name)
    events = [{"time": fleet.since, "timeEnd": fleet.until, "text": MARKUP}]
    show_alone(kind, [row], [0], events, columns=(Column("label", "Label"),))
    expect(page.locator(".panel")).to_contain_text(name)
    if kind in (Kind.SERIES, Kind.HEATMAP):
        point(page, 0.5, 0.5)
        expect(page.locator("#tooltip")).to_contain_text(name)
    if kind == Kind.SERIES:
        expect(page.locator("#tooltip")).to_contain_text(MARKUP)
    expect(page.locator(INJECTED)).to_have_count(0)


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
    show()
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
    expect(page).to_have_title(re.compile("moescope"))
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
