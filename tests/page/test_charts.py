"""Each kind of panel, on rows that the test gives it."""

import re
from dataclasses import asdict

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import INJECTED, MARKUP, chosen, point
from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.types import Column, Kind, Limits, Link, Panel, Unit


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
        page.route("**/api/{annotations,filters}/*", lambda route: route.fulfill(json={"rows": []}))
        page.route("**/api/annotations/alerts?*", lambda route: route.fulfill(json={"rows": events}))
        show()

    return show_alone


def drag(page, start, end):
    point(page, start, 0.5)
    page.mouse.down()
    point(page, end, 0.5)
    page.mouse.up()


def test_a_heatmap_can_be_read_zoomed_and_drilled_into_by_mouse_and_keys(page, show_alone):
    values = np.arange(58 * 256).reshape(58, 256).tolist()
    values[0][0] = None
    rows = [{"y": str(layer + 3), "values": line} for layer, line in enumerate(values)]
    link = Link("hot", {"layer": "y"})
    show_alone(Kind.HEATMAP, rows, list(range(256)), unit=Unit.COUNT, axes=("Expert", "Layer"), link=link)
    point(page, 200.5 / 256, 40.5 / 58)
    expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Layer 43 . Expert 200.*10,440"))

    drag(page, 16.5 / 256, 23.5 / 256)
    expect(page.locator(".x-tick")).to_have_text([str(expert) for expert in range(16, 24)])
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
    expect(page.locator(".line")).to_have_count(4)  # each is broken in two
    point(page, 0.75, 0.5)
    expect(page.locator("#tooltip")).to_contain_text(re.compile("a50.0%b50.0%.HotExpert"))
    page.locator("footer button").first.click()
    expect(page.locator(".line")).to_have_count(2)
    page.locator("#annotations a").click()
    expect(page.locator(".event")).to_have_count(0)

    drag(page, 0.25, 0.5)
    zoomed = [int(chosen(page)[end][0]) - fleet.since for end in ("since", "until")]
    assert zoomed == pytest.approx([120, 240], abs=2)


def test_a_stack_does_not_draw_the_unknown_as_zero(page, show_alone, fleet):
    values = [1, 1, None, None, 1, 1]
    rows = [{"time": fleet.since + 60 * n, "series": "a", "value": each} for n, each in enumerate(values)]
    show_alone(Kind.SERIES, rows, is_stacked=True)
    expect(page.locator(".line")).to_have_count(2)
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


def test_a_heatmap_narrower_than_its_experts_shows_the_hottest_and_the_least_picked(page, show_alone):
    rows = [{"y": "0", "values": [0] * 1000 + [200] + [0] * 999 + [1] + [0] * 999}]
    show_alone(Kind.HEATMAP, rows, list(range(3000)), unit=Unit.COUNT)
    blues = page.locator("canvas").evaluate("""(canvas) => {
      const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, 1).data;
      return [...new Set(pixels.filter((_, index) => index % 4 === 2))];
    }""")
    idle, hottest, picked_once = blues
    assert hottest < picked_once < idle - 50
