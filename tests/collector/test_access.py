import base64
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.store.clickhouse import Store
from support import PROTOBUF


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("store"))) as store:
        yield store


@pytest.mark.parametrize(
    ("on_loopback", "host", "authorization", "allowed"),
    [
        (True, "127.0.0.1:4318", "", {"send", "view", "page"}),
        (True, "localhost", "", {"send", "view", "page"}),
        (True, "[::1]:4318", "Bearer owner", {"send", "view", "page", "sql"}),
        (True, "rebound.example", "", set()),
        (False, "127.0.0.1", "", set()),
        (False, "collector", "Bearer wrong", set()),
        (False, "collector", "Basic ???", set()),
        (False, "collector", "Bearer ingest", {"send"}),
        (False, "collector", "Bearer owner", {"send", "view", "page", "sql"}),
        (False, "collector", f"Basic {base64.b64encode(b'anyone:owner').decode()}", {"send", "view", "page"}),
    ],
)
def test_who_may_do_what(store, on_loopback, host, authorization, allowed):
    app = create_app(store, Access("owner", "ingest", on_loopback))
    http = TestClient(app, headers={"host": host, "authorization": authorization})
    responses = {
        "send": http.post("/v1/logs", headers=PROTOBUF),
        "view": http.get("/api/routing"),
        "page": http.get("/"),
        "sql": http.post("/api/sql", json={"sql": "SELECT 1"}),
    }
    assert {action: response.status_code for action, response in responses.items()} == {
        action: 200 if action in allowed else 401 for action in responses
    }
    assert http.get("/healthz").status_code == 200


def test_the_default_is_loopback_and_the_tokens_are_private(collector):
    assert collector.url.startswith("http://127.0.0.1:")
    assert {(collector.data / file).stat().st_mode & 0o777 for file in ("token", "ingest-token")} == {0o600}
