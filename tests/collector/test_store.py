"""The store in this process. Set TEST_CLICKHOUSE_URL to run these on a ClickHouse server too."""

import os
import uuid
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store
from moescope_schema import sql, wire
from support import PROTOBUF, free_port, make_window, otlp_request

TOTAL = "SELECT sum(token_count) FROM moe_expert_trace"


@pytest.fixture(params=["embedded", "server"])
def open_store(request, tmp_path):
    if request.param == "embedded":
        yield lambda: closing(Store.open(None, tmp_path))
        return
    if not (server := os.environ.get("TEST_CLICKHOUSE_URL")):
        pytest.skip("needs TEST_CLICKHOUSE_URL")
    database = f"test_{uuid.uuid4().hex}"
    with closing(Store.open(f"{server}/{database}", tmp_path)) as keeper:
        yield lambda: closing(Store.open(f"{server}/{database}", tmp_path))
        keeper._writer.command(f"DROP DATABASE {database}")


def test_migrations_are_numbered_without_gaps():
    versions = [migration.version for migration in sql.migrations()]
    assert versions == list(range(1, len(versions) + 1))


def test_what_is_written_can_be_read(open_store):
    with open_store() as store:
        store.write([make_window("m", [[1, 2]])])
        assert [model["name"] for model in store.models(since_ms=0)] == ["m"]
        assert store.expert_load("m", experts=2, since_ms=0).picks.tolist() == [[1, 2]]
        assert f"toIntervalDay({sql.RETENTION_DAYS})".encode() in store.run_sql(
            "SHOW CREATE layer_windows", "TSV"
        )


def test_an_interrupted_migration_is_finished_at_the_next_start(open_store):
    with open_store() as store:
        store.write([make_window("m", [[1, 2]])])
        store._writer.command("DROP VIEW moe_expert_trace")
        store._writer.command("TRUNCATE TABLE schema_migrations")
    with open_store() as store:
        assert store.run_sql(TOTAL, "TSV") == b"3\n"


def test_data_of_schema_version_1_opens_whole(open_store, monkeypatch):
    first = sql.migrations()[:1]
    with monkeypatch.context() as patch:
        patch.setattr(sql, "migrations", lambda: first)
        with open_store() as store:
            store._writer.command(
                "INSERT INTO layer_windows (model, timestamp, experts, steps, layer_picks, layer_latency_us, "
                "token_counts, has_gates, gate_sums) "
                "VALUES ('m', now(), 3, 1, 4, 100, [1, 0, 3], true, [0.5, 0, 3])"
            )
            columns = ", ".join(store._writer.query("SELECT * FROM moe_expert_trace").column_names)
            before = store.run_sql("SELECT * FROM moe_expert_trace", "TSVWithNamesAndTypes")
    with open_store() as store:
        assert store.run_sql(f"SELECT {columns} FROM moe_expert_trace", "TSVWithNamesAndTypes") == before
        assert store.expert_load("m", experts=3, since_ms=0).latency_us.tolist() == [[25, 0, 75]]


def test_only_new_migrations_run(open_store, monkeypatch):
    released = sql.migrations()
    later = sql.Migration(len(released) + 1, ["CREATE VIEW added AS SELECT 7"])  # fails if it runs twice
    for migrations in (released, [*released, later], [*released, later]):
        monkeypatch.setattr(sql, "migrations", lambda migrations=migrations: migrations)
        with open_store() as store:
            assert store.run_sql("EXISTS added", "TSV") == (b"1\n" if later in migrations else b"0\n")


def test_data_from_a_newer_release_is_refused(open_store):
    with open_store() as store:
        store._writer.command(sql.query("log_migration"), {"version": 9999})
    with pytest.raises(UserError, match="schema version 9999, from a newer moescope"):
        open_store()


def test_a_window_that_is_not_stored_is_not_acknowledged(open_store):
    body = otlp_request(wire.encode(make_window("m", [[1, 2]])))
    with open_store() as store:
        http = TestClient(create_app(store, Access("owner", "ingest", on_loopback=True)), "http://127.0.0.1")
        store._writer.command("DETACH TABLE layer_windows")
        refused = http.post("/v1/logs", content=body, headers=PROTOBUF)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        store._writer.command("ATTACH TABLE layer_windows")
        assert http.post("/v1/logs", content=body, headers=PROTOBUF).status_code == 200
        assert store.run_sql(TOTAL, "TSV") == b"3\n"


def test_an_unreachable_server_is_named_without_its_password(tmp_path):
    with pytest.raises(
        UserError, match=r"Cannot open ClickHouse at http://127\.0\.0\.1.*Connection refused"
    ) as error:
        Store.open(f"http://user:secret@127.0.0.1:{free_port()}", tmp_path)
    assert "secret" not in str(error.value)
