"""What the tests of the page do in the browser."""

from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

REBOUND = "rebound.test"  # a site's name, which its owner has pointed at loopback
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)><a href='/x'>'\"\\</a>"
INJECTED = "body script, img[src=x], a[href='/x'], svg a"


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
