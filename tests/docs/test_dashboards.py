"""The examples and tables of docs/dashboards.md. tests/deploy runs those for Grafana."""

import re
from urllib.parse import parse_qsl

from manual import example, page, shell
from moescope_collector.api.scope import REFRESH_S
from moescope_dashboards.catalogue import dashboards
from support import Collector, make_window, wait_until


def test_top_prints_each_view_that_is_asked_for(tmp_path):
    with Collector(tmp_path) as collector:
        collector.send(make_window("mine", [[3, 5]]))
        wait_until(lambda: collector.http.get("/api/scope", params={"last_s": 900}).json()["model"])
        output = shell(example("dashboards", "sh", "moescope top"), tmp_path, tmp_path)
    for text in ("mine", "What is wrong?", "Hottest experts", "Stragglers", '"view": "health"'):
        assert text in output


def test_the_link_and_the_tables_agree_with_the_collector(collector):
    text = page("dashboards")
    link = dict(parse_qsl(re.search(r"4318/\?(\S+)", text)[1]))
    assert link.pop("view") in dashboards()
    assert collector.http.get("/api/scope", params=link).json()["model"] == link["model"]
    for view in dashboards().values():
        assert f"| {view.title} | `{view.id}` |" in text
    assert " | ".join(f"{every_s} s" for every_s in REFRESH_S.values()) in text
