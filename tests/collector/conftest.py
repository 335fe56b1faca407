import os
import socket
import uuid
from contextlib import closing
from functools import partial

import clickhouse_connect
import pytest

from clickhouse_server import clickhouse_server
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import Database
from moescope_schema import cluster as clusters


@pytest.fixture
def test_server(tmp_path):
    with clickhouse_server(tmp_path / "server") as server:
        yield server


@pytest.fixture
def local_cluster(tmp_path, monkeypatch):
    """A cluster whose one node is embedded ClickHouse itself. With no Keeper, nothing is replicated."""

    def on_this_node(statement, name):
        return [each.replace(f" ON CLUSTER '{name}'", "") for each in clusters.on_cluster(statement, name)]

    with socket.socket() as own:  # the node knows itself by this port, and never connects to it
        own.bind(("127.0.0.1", 0))
        port, config = own.getsockname()[1], tmp_path / "config.xml"
        shard = f"<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>"
        config.write_text(
            f"<clickhouse><tcp_port>{port}</tcp_port><remote_servers><main>{shard}</main></remote_servers></clickhouse>"
        )
        options = {"path": str(tmp_path / "node"), "chdb_options": {"config-file": str(config)}}
        connect = partial(clickhouse_connect.get_client, interface="chdb", **options)
        monkeypatch.setattr("moescope_collector.store.database._connector", lambda *_: (connect, "moescope"))
        monkeypatch.setattr("moescope_collector.store.database.on_cluster", on_this_node)
        monkeypatch.setattr(clusters, "_replicated", lambda engine: engine[0])
        yield "main"


@pytest.fixture(params=["embedded", "test server", "Distributed tables", "real server"])
def open_store(request, tmp_path):
    """Opens the same empty database each time it is called."""
    url = cluster = None
    if request.param == "test server":
        url = request.getfixturevalue("test_server").url
    if request.param == "Distributed tables":
        url, cluster = "unused", request.getfixturevalue("local_cluster")
    if request.param == "real server":
        if not (server := os.environ.get("TEST_CLICKHOUSE_URL")):
            pytest.skip("needs TEST_CLICKHOUSE_URL")
        database, cluster = f"test_{uuid.uuid4().hex}", os.environ.get("TEST_CLICKHOUSE_CLUSTER")
        url = f"{server}/{database}"

    def open_store(**options):
        return closing(Store.open(url, tmp_path, cluster, **options))

    yield open_store
    if request.param == "real server":
        with closing(Database(url, tmp_path, None)) as plain:
            plain.change_schema(
                [f"DROP DATABASE {database}" + (f" ON CLUSTER '{cluster}'" if cluster else "")]
            )
