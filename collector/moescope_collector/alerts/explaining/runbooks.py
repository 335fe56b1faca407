"""The runbooks as a page of the collector's, so that an alert's link works with no internet.

`runbooks.md` here is a link to the one in docs/.
"""

import re
from functools import cache
from importlib.resources import files

from markdown_it import MarkdownIt

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><title>moescope runbooks</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto 80vh; padding: 0 1rem }
pre { overflow-x: auto } h2 { margin-top: 2.5rem }
th, td { text-align: left; vertical-align: top; padding: .2rem .6rem }
</style>
"""


@cache
def runbooks_page() -> str:
    text = files(__package__).joinpath("runbooks.md").read_text("utf-8")
    html = MarkdownIt("commonmark").enable("table").render(text)
    return HEAD + re.sub("<h2>(.*?)</h2>", _with_anchor, html)


def _with_anchor(heading: re.Match[str]) -> str:
    return f'<h2 id="{heading[1].lower().replace(" ", "-")}">{heading[1]}</h2>'
