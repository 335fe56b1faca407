"""The routes behind the page and `moescope top`."""

import asyncio
import json
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moescope_collector.api import scope, turns
from moescope_collector.errors import BusyError, UserError
from moescope_collector.store.panels import PanelReader, _rounded
from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.types import Kind
from moescope_schema.window import Bucket
from support import Collector, make_window, wait_until
from traffic import Traffic

HEATMAP = next(
    f"/api/panels/{dashboard.id}/{panel.id}"
    for dashboard in dashboards().values()
    for panel in dashboard.panels
    if panel.kind == Kind.HEATMAP and panel.axes == ("Expert", "Layer") and panel.midpoint == 1
)


@pytest.fixture(scope="module")
def fleet(collector):
    return Traffic(model="api-fleet", minutes=2).fill(collector)


def test_all_that_the_catalogue_lists_can_be_read(collector, fleet):
    catalogue = collector.http.get("/api/catalogue").json()
    assert [each["id"] for each in catalogue["dashboards"]] == list(dashboards())
    paths = [
        *(
            f"panels/{view['id']}/{panel['id']}"
            for view in catalogue["dashboards"]
            for panel in view["panels"]
        ),
        *(f"filters/{each['name']}" for each in catalogue["filters"]),
        *(f"annotations/{each['id']}" for each in catalogue["annotations"]),
    ]
    for path in paths:
        response = collector.http.get(f"/api/{path}", params={"model": fleet.model})
        assert response.status_code == 200, (path, response.text)
        assert "rows" in json.loads(response.text, parse_constant=pytest.fail)  # a browser cannot parse NaN


def test_a_heatmap_holds_the_chosen_traffic(collector, fleet):
    chosen = {"model": fleet.model, "since": fleet.since, "until": fleet.until}
    answer = collector.http.get(HEATMAP, params=chosen | {"layer": ["2", "3"], "phase": "decode"}).json()
    counts = fleet.counts(phase=["decode"])[1:3]
    assert (answer["x"], [row["y"] for row in answer["rows"]]) == (list(range(8)), ["2", "3"])
    expected = counts / counts.mean(axis=1, keepdims=True)
    np.testing.assert_allclose([row["values"] for row in answer["rows"]], expected, rtol=1e-4)


def test_any_label_is_bound_as_itself(collector, name):
    labels = ["it's", "a\\", "\\N", "'] OR 1 --", "{model:String} %s $x$", "租户"]
    counts = [[[1, 3]], [[9, 1]]]
    collector.send(
        *(make_window(name + each, counts, buckets=(Bucket("", each), Bucket("", "b"))) for each in labels)
    )

    def values(label):
        rows = collector.http.get(HEATMAP, params={"model": name + label, "tenant": label}).json()["rows"]
        return [row["values"] for row in rows]

    wait_until(lambda: all(map(values, labels)), 120)  # the rollups by tenant follow the others
    assert list(map(values, labels)) == [[[0.5, 1.5]]] * len(labels)


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/panels/nonesuch/x", 404, "No such dashboard. There are: overview"),
        ("/api/panels/overview/..%2F..%2Fmodels", 404, "Not Found"),
        ("/api/panels/overview/models", 404, "No such panel"),
        ("/api/filters/x", 404, "No such filter"),
        ("/api/annotations/x", 404, "No such annotation"),
        (f"{HEATMAP}?since=20&until=10", 422, "must start before it ends"),
        (f"{HEATMAP}?since=-1", 422, "since"),
        (f"{HEATMAP}?until={2**32}", 422, "until"),
        (f"{HEATMAP}?last_s=nan", 422, "last_s"),
        (f"{HEATMAP}?tennant=a", 422, "tennant"),
        (f"{HEATMAP}?model={'m' * 257}", 422, "256"),
        (f"{HEATMAP}?{'layer=1&' * 257}", 422, "256"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_request_is_told_why(collector, path, status, cause):
    response = collector.http.get(path)
    assert (response.status_code, cause in response.text) == (status, True), response.text


def test_the_scope_names_a_model_and_says_where_its_data_is(tmp_path):
    with Collector(tmp_path) as collector:

        def scope_of(**chosen):
            return collector.http.get("/api/scope", params=chosen).json()

        assert (scope_of()["model"], scope_of()["stored"]) == (None, [])
        old = [make_window("old", [[1]], ago_s=ago_s) for ago_s in (90_000, 80_000)]
        collector.send(*old)
        wait_until(lambda: scope_of()["stored"])
        first, last = (window.end_ns // 10**9 for window in old)
        assert (scope_of()["model"], scope_of()["active"]) == ("old", [])
        assert scope_of()["stored"] == [{"model": "old", "first": first, "last": last}]
        assert scope_of(until=last + 1, last_s=60)["active"] == ["old"]
        assert scope_of(since=first, until=last + 200_000)["until"] <= scope_of(since=first)["until"]
        assert scope_of(model="other", last_s=1e300)["model"] == "other"


def test_the_reader_gives_plain_values_and_refuses_too_many(open_store):
    def read(statement):
        return reader.read(SimpleNamespace(sql=statement), {})

    with open_store() as store:
        reader = PanelReader(store.database)
        times = "SELECT toDateTime64(1.5, 3, 'UTC') AS time, if(1, NULL, time) AS none"
        assert read(times) == {"rows": [{"time": 1.5, "none": None}]}
        grid = "SELECT [7, 8] AS x, [number / 3, 1234567] AS values FROM numbers({})"
        assert read(grid.format(2)) == {"x": [7, 8], "rows": [{"values": [v, 1234567]} for v in (0, 0.33333)]}
        assert read(grid.format(0)) == {"rows": []}
        with pytest.raises(UserError, match="too many values"):
            read("SELECT number FROM numbers(5000000)")
        reader.close()


@given(st.floats(1e-12, 2**53) | st.floats(-(2**53), -1e-12))
def test_rounding_keeps_five_digits_and_whole_numbers(value):
    assert _rounded(np.array([value, round(value)])).tolist() == [
        pytest.approx(value, rel=1e-4),
        round(value),
    ]


def test_the_page_s_files_are_compressed_and_checked_for_changes(collector):
    first = collector.http.get("/assets/page.js")
    assert (first.headers["content-encoding"], first.headers["cache-control"]) == ("gzip", "no-cache")
    again = collector.http.get("/assets/page.js", headers={"if-none-match": first.headers["etag"]})
    plain = collector.http.get("/assets/page.js", headers={"accept-encoding": "identity"})
    assert (again.status_code, plain.text, "content-encoding" in plain.headers) == (304, first.text, False)


def test_watchers_take_turns_share_answers_and_are_refused_past_a_limit(monkeypatch):
    monkeypatch.setattr(turns, "MAX_WAITING", 4)
    started, release = [], threading.Event()

    async def crowd():
        shared = turns.Turns()

        def ask(question, has_left=False):
            def work():
                started.append(question)
                release.wait(30)
                return question

            return asyncio.create_task(shared.answer(question, work, 60, lambda: asyncio.sleep(0, has_left)))

        running = [ask(question) for question in (b"a", b"b", b"c")]
        await asyncio.to_thread(wait_until, lambda: len(started) == turns.SEATS)
        waiting = [ask(b"a"), ask(b"d"), ask(b"gone", has_left=True), ask(b"e"), ask(b"d")]
        with pytest.raises(BusyError, match="Too many"):
            await ask(b"f")
        assert len(started) == turns.SEATS
        release.set()
        return await asyncio.gather(*running, *waiting, return_exceptions=True)

    answers = asyncio.run(crowd())
    assert isinstance(answers.pop(5), BusyError)
    assert answers == [b"a", b"b", b"c", b"a", b"d", b"e", b"d"]
    assert sorted(started) == [b"a", b"b", b"c", b"d", b"e"]


def test_an_answer_is_shared_while_it_is_fresh_but_a_failure_is_not():
    outcomes = iter([UserError("away"), b"stale at once", b"shared", b"never asked for"])

    def work():
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    async def ask_in_turn():
        ask = partial(turns.Turns().answer, "same", work, has_left=lambda: asyncio.sleep(0, False))
        with pytest.raises(UserError):
            await ask(fresh_s=60)
        return [await ask(fresh_s=fresh_s) for fresh_s in (0, 60, 60)]

    assert asyncio.run(ask_in_turn()) == [b"stale at once", b"shared", b"shared"]


@pytest.mark.parametrize(("last_s", "ranges"), [(300, 30), (900, 12), (3600, 6), (86_400, 2)])
def test_all_who_watch_for_a_minute_ask_about_the_same_few_ranges(monkeypatch, last_s, ranges):
    asked = set()
    for now_s in np.arange(1_800_000_000.25, 1_800_000_060, 0.5):
        monkeypatch.setattr(scope, "time", SimpleNamespace(time=lambda now_s=now_s: now_s))
        chosen = scope.Range(last_s=last_s)
        assert now_s <= chosen.until == chosen.since + last_s
        asked.add(chosen.until)
    assert len(asked) == ranges
