"""The page, in a real browser."""

import os
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from browsing import REBOUND, settle
from traffic import Traffic

expect.set_options(timeout=20_000)

OWN = "http://127.0.0.1:"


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


@pytest.fixture(scope="session")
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
