"""Every dashboard: its queries through the HTTP API, and its page in a real browser."""

import itertools
import shutil
import time
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from benchmarks.common.markdown import progress
from benchmarks.common.timing import PeakMemory
from benchmarks.speed.table import Row

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
IS_DRAWN = """() => document.querySelector(".panel")
    && ![...document.querySelectorAll(".panel[aria-busy]")].some((panel) => panel.checkVisibility())"""
_later_s = itertools.count(1)  # equal questions would share an answer


def measure(bench):
    stored, days = bench.stored, bench.workload.days
    catalogue = stored.collector.get("/api/catalogue")
    around = [f"filters/{each['name']}" for each in catalogue["filters"]]
    around += [f"annotations/{each['id']}" for each in catalogue["annotations"]]
    pages = {"Filters and annotations": (None, ["scope", *around])}
    for each in catalogue["dashboards"]:
        pages[each["title"]] = (
            each["id"],
            [f"panels/{each['id']}/{panel['id']}" for panel in each["panels"]],
        )
    periods = {"an hour": (3600, 0.2)} | ({f"{days} days": (days * 86_400, 1)} if days else {})
    with ExitStack() as stack:
        browser = _browser(stack)
        for (title, (view, paths)), (period, (length_s, goal_s)) in itertools.product(
            pages.items(), periods.items()
        ):
            name, scope = f"{title}, {period}", partial(_scope, stored, view, length_s)
            queries(bench, name, paths, scope, goal_s)
            if browser and view:
                page_load(bench, browser, name, view, scope)


def queries(bench, name, paths, scope, goal_s):
    """The slowest is also looked for under filters."""
    whole = Row(f"{name}: all queries in turn", "HTTP API", "as many `SELECT 1`")
    slowest = Row(f"{name}: the slowest query", "HTTP API", "`SELECT 1`", goal_s)
    if not bench.wants(whole, slowest):
        return
    collector = bench.stored.collector
    filters = {
        "": {},
        " by replica": {"replica": ["replica-0", "replica-1"], "layer": ["1", "3"]},
        " by tenant": {"tenant": ["tenant-1", "tenant-2"], "phase": ["decode"]},
    }

    def timed(chosen, rounds):
        def ask(path):
            return collector.get(f"/api/{path}", **scope(), **chosen)

        contenders = [partial(collector.sql, "SELECT 1"), *(partial(ask, path) for path in paths)]
        return bench.turns(*contenders, rounds=rounds, server=collector.process)

    with bench.case(whole):
        peak = PeakMemory(collector.process.pid)
        turns = {label: timed(chosen, 0 if chosen else 3) for label, chosen in filters.items()}
        floor, *plain = turns[""]
        assert sum(bool(each.answers[0].get("rows")) for each in plain) >= len(paths) / 3, "mostly empty"
        bench.report(whole, sum(each.median for each in plain), floor.median * len(paths), peak.read())
        seconds, which = max(
            (each.median, path.rpartition("/")[2] + label)
            for label, (_, *own) in turns.items()
            for path, each in zip(paths, own, strict=True)
        )
        bench.report(slowest, seconds, floor.median, peak.read(), which)


def page_load(bench, browser, name, view, scope):
    """From nothing in the browser's cache until every panel is drawn. The memory is the collector's."""
    row, collector = Row(f"{name}: the page", "Chromium", "loading `/healthz`"), bench.stored.collector

    def load(path, is_done="() => true"):
        with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
            page.goto(collector.url + path)
            page.wait_for_function(is_done, timeout=120_000)
            return page.locator(".panel .problem:visible").all_inner_texts()

    bench.compare(
        row,
        lambda: load(f"/?{urlencode({'view': view} | scope())}", IS_DRAWN),
        lambda: load("/healthz"),
        check=lambda problems: not problems,
        server=collector.process,
        clock=time.perf_counter,
        rounds=2,
    )


def _scope(stored, view, length_s):
    model, until = ("gateway", int(time.time())) if view == "gateway" else (stored.model, stored.until - 1)
    return {"model": model, "since": until - length_s + next(_later_s) % 50 + 1, "until": until}


def _browser(stack):
    if not BROWSER:
        progress("  There is no Chromium on the PATH, so no page is loaded.")
        return None
    playwright = stack.enter_context(sync_playwright())
    browser = stack.enter_context(playwright.chromium.launch(executable_path=BROWSER))
    with browser.new_page() as page:  # its first page takes longer
        page.set_content("")
    return browser
