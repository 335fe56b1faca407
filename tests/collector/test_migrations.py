"""Upgrades, and the schema on a cluster."""

import re
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store
from moescope_schema import sql
from moescope_schema.cluster import on_cluster
from support import Collector, make_window

STORED = Path(__file__).with_name("stored")
TOTAL = "SELECT sum(token_count) FROM moe_expert_trace"
STATEMENTS = [statement for migration in sql.migrations() for statement in migration.statements]


def unpack(version, folder):
    """Two windows, one sent twice, as that version stored them. Dated 2099, they never expire."""
    with tarfile.open(STORED / f"version-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def test_migrations_are_numbered_without_gaps():
    versions = [migration.version for migration in sql.migrations()]
    assert versions == list(range(1, len(versions) + 1))


@pytest.mark.parametrize("version", [1, 3, len(sql.migrations())])
def test_a_stored_data_folder_opens_whole(version, tmp_path):
    unpack(version, tmp_path)
    with Collector(tmp_path) as collector:
        collector.http.get("/api/routing")  # which waits for the rollups
        columns = (
            "toString(timestamp), gpu_id, tenant, layer_idx, expert_idx, token_count, gate_score, latency_us"
        )
        rows = collector.rows(f"SELECT {columns} FROM moe_expert_trace ORDER BY ALL")
        hours = collector.rows("SELECT sum(token_count) AS picks FROM moe_expert_history(span_s = 3600)")
    assert [tuple(row.values()) for row in rows] == [
        ("2099-01-01 00:00:10.000", 7, "", 0, 0, 1, 0.3, 25),
        ("2099-01-01 00:00:10.000", 7, "acme", 0, 2, 3, pytest.approx(0.3), 75),
        ("2099-01-01 00:00:20.000", 7, "", 0, 1, 2**40, None, None),
    ]
    assert hours == [{"picks": 2**40 + 4}]


def test_an_upgrade_may_be_interrupted_at_any_statement(tmp_path, monkeypatch):
    unpack(1, tmp_path)
    whole = sql.migrations()
    for number, migration in enumerate(whole[1:], start=1):
        for done in range(len(migration.statements) + 1):
            cut_short = sql.Migration(migration.version, [*migration.statements[:done], "SELECT throwIf(1)"])
            with monkeypatch.context() as patch:
                patch.setattr(sql, "migrations", lambda n=number, last=cut_short: [*whole[:n], last])
                with pytest.raises(UserError, match="throwIf"):
                    Store.open(None, tmp_path / "clickhouse")
    with closing(Store.open(None, tmp_path / "clickhouse")) as store:
        assert int(store.run_sql(TOTAL, "TSV")) == 2**40 + 4


@pytest.mark.parametrize(
    "moment", ["TABLE IF NOT EXISTS layer_windows", "VIEW moe_expert_trace", "INTO layer_loads"]
)
def test_a_second_collector_may_overtake_the_first(test_server, tmp_path, moment):
    def start_another():
        with closing(Store.open(test_server.url, tmp_path)) as other:
            other.writer.submit([make_window("m", [[1, 2]])]).result()

    test_server.faults.append((moment, start_another))
    with closing(Store.open(test_server.url, tmp_path)) as store:
        assert (test_server.faults, store.run_sql(TOTAL, "TSV")) == ([], b"3\n")


def test_only_new_migrations_run(open_store, monkeypatch):
    released = sql.migrations()
    later = sql.Migration(len(released) + 1, ["INSERT INTO store_state (name) SELECT toString(rand64())"])
    for migrations in (released, [*released, later], [*released, later]):
        monkeypatch.setattr(sql, "migrations", lambda migrations=migrations: migrations)
        with open_store() as store:
            assert len(store.database.state()) == (later in migrations)


def test_data_from_a_newer_release_is_refused_untouched(test_server, tmp_path):
    with closing(Store.open(test_server.url, tmp_path)) as store:
        store.database.run("setup/log_migration", version=9999)
    test_server.statements.clear()
    with pytest.raises(UserError, match="schema version 9999, from a newer moescope"):
        Store.open(test_server.url, tmp_path, raw_days=1)
    assert {statement.split()[0] for statement in test_server.statements} <= {"SELECT", "EXISTS"}


def test_a_single_servers_database_is_not_taken_for_a_clusters(test_server, tmp_path):
    Store.open(test_server.url, tmp_path).close()
    with pytest.raises(UserError, match="made for one server"):
        Store.open(test_server.url, tmp_path, cluster="main")


def test_every_statement_has_a_cluster_form_that_parses(tmp_path):
    named = [
        sql.query("setup/create_database"),
        sql.query("setup/create_migration_log"),
        *sql.split(sql.query("setup/set_retention")),
    ]
    statements = [
        each for statement in named + STATEMENTS + sql.views() for each in on_cluster(statement, "main")
    ]
    with closing(Store.open(None, tmp_path)) as store, closing(store.database.new_reader()) as client:
        for statement in statements:
            parsed = client.query("SELECT formatQuerySingleLine({s:String})", {"s": statement}).first_row[0]
            assert parsed.startswith("INSERT") or " ON CLUSTER main" in parsed
            assert "MergeTree" not in parsed or "_local ON CLUSTER" in parsed
            assert "MergeTree" not in parsed or re.search(r"= Replicated\w*MergeTree\('/clickhouse", parsed)
        keys = client.query(
            "SELECT name, sorting_key FROM system.tables WHERE database = 'moescope' AND sorting_key != ''"
        )
    made = "\n".join(each for statement in STATEMENTS for each in on_cluster(statement, "main"))
    sharded_by = dict(re.findall(r"(\w+)_local, cityHash64\((\w+)\)", made)) | {
        "schema_migrations": "version"
    }
    assert len(keys.result_rows) == len(sharded_by) - 1  # the first version's table is gone
    assert all(sharded_by[table] in key.split(", ") for table, key in keys.result_rows)


def test_a_clusters_name_stays_a_name():
    with pytest.raises(ValueError, match="not the name of a cluster"):
        on_cluster(STATEMENTS[0], "main' AS other")
