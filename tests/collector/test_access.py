import base64
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.store.clickhouse import Store
from support import PROTOBUF

ACTIONS = {
    "probe": ["/healthz", "/readyz"],
    "send": ["/v1/logs", "/v1/metrics", "/v1/traces"],
    "view": ["/", "/assets/page.js", "/api/routing", "/metrics", "/openapi.json"],
    "sql": ["/api/sql"],
}


def statuses(http):
    ask = {
        "send": lambda path: http.post(path, headers=PROTOBUF),
        "sql": lambda path: http.post(path, json={"sql": "SELECT 1"}),
    }
    return {
        action: {ask.get(action, http.get)(path).status_code for path in paths}
        for action, paths in ACTIONS.items()
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("store"))) as store:
        yield store


@pytest.mark.parametrize(
    ("on_loopback", "host", "authorization", "allowed"),
    [
        (True, "127.0.0.1:4318", "", {"send", "view"}),
        (True, "localhost", "", {"send", "view"}),
        (True, "[::1]:4318", "Bearer owner", {"send", "view", "sql"}),
        (True, "rebound.example", "", set()),
        (False, "127.0.0.1", "", set()),
        (False, "collector", "Bearer wrong", set()),
        (False, "collector", "Basic ???", set()),
        (False, "collector", "Bearer ingest", {"send"}),
        (False, "collector", "Bearer owner", {"send", "view", "sql"}),
        (False, "collector", f"Basic {base64.b64encode(b'anyone:owner').decode()}", {"send", "view"}),
    ],
)
def test_who_may_do_what(store, on_loopback, host, authorization, allowed):
    app = create_app(store, Access("owner", "ingest", on_loopback))
    http = TestClient(app, headers={"host": host, "authorization": authorization})
    assert statuses(http) == {action: {200 if action in {"probe", *allowed} else 401} for action in ACTIONS}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "same-site"}, 403),  # another port of the same host
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, 403),
        ({"origin": "http://collector:8000"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://collector"}, 200),
        ({"origin": "https://proxy", "sec-fetch-site": "same-origin"}, 200),
    ],
)
def test_another_origin_is_refused_even_with_the_token(store, headers, status):
    app = create_app(store, Access("owner", "ingest", on_loopback=False))
    http = TestClient(app, headers={"host": "collector", "authorization": "Bearer owner"} | headers)
    assert statuses(http) == {action: {status} for action in ACTIONS}


@pytest.mark.parametrize("authorization", ["", "Bearer ingest"])
def test_every_other_route_needs_the_owners_token(store, authorization):
    app = create_app(store, Access("owner", "ingest", on_loopback=False))
    http = TestClient(app, headers={"host": "collector", "authorization": authorization})
    statuses = {
        (method, path): http.request(method, path, json={}).status_code
        for path, methods in app.openapi()["paths"].items()
        for method in methods
        if path not in (*ACTIONS["probe"], *ACTIONS["send"])
    }
    assert len(statuses) > 5
    assert {route: status for route, status in statuses.items() if status != 401} == {}


def test_the_default_is_loopback_and_the_tokens_are_private(collector):
    assert collector.url.startswith("http://127.0.0.1:")
    assert {(collector.data / file).stat().st_mode & 0o777 for file in ("token", "ingest-token")} == {0o600}
