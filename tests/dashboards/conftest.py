from contextlib import closing

import pytest

from moescope_collector.store.clickhouse import Store
from traffic import Traffic


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shared by the tests of the panels. Each keeps to a model name of its own."""
    with closing(Store.open(None, tmp_path_factory.mktemp("panels"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def fleet(store):
    """Eight minutes of `Traffic`, some of it sent twice."""
    traffic = Traffic(minutes=8)
    store.writer.submit(traffic.windows[::3]).result()
    return traffic.store_in(store)


@pytest.fixture
def read(store, fleet):
    """A query's result; by default over all of the fleet."""

    def read(query, **chosen):
        scope = {"model": fleet.model, "since": fleet.since, "until": fleet.until - 1, "step_s": 60}
        filters = {"replica": [], "phase": [], "layer": [], "tenant": [], "request": ""}
        return store.database.read(f"panels/{query.removeprefix('panels/')}", **scope | filters | chosen)

    return read


@pytest.fixture
def ask(read):
    """The same as tuples, with times in Unix seconds."""

    def plain(value):
        return value.timestamp() if hasattr(value, "timestamp") else value

    return lambda query, **chosen: [
        tuple(map(plain, row.values())) for row in read(query, **chosen).to_pylist()
    ]


@pytest.fixture
def send(store):
    def send(*windows):
        store.writer.submit(windows).result()
        store.rollups.catch_up()
        store.breakdowns.catch_up()

    return send
