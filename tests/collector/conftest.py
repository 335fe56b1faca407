import os
import uuid
from contextlib import closing

import pytest

from clickhouse_server import clickhouse_server
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import Database


@pytest.fixture
def test_server(tmp_path):
    with clickhouse_server(tmp_path / "server") as server:
        yield server


@pytest.fixture(params=["embedded", "test server", "real server"])
def open_store(request, tmp_path):
    """Opens the same empty database each time it is called."""
    url = cluster = None
    if request.param == "test server":
        url = request.getfixturevalue("test_server").url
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
