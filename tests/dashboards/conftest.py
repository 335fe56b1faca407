from contextlib import closing

import pytest

from moescope_collector.store.clickhouse import Store
from moescope_collector.store.panels import PanelReader
from moescope_dashboards.catalogue.types import Query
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
def everything(fleet):
    """The parameters that choose all of the fleet."""
    scope = {"model": fleet.model, "since": fleet.since, "until": fleet.until - 1, "step_s": 60}
    return scope | {"replica": [], "phase": [], "layer": [], "tenant": [], "request": ""}


@pytest.fixture(scope="module")
def reader(store):
    with closing(PanelReader(store.database)) as opened:
        yield opened


@pytest.fixture
def read(reader, everything):
    """A query's result as the collector reads it; by default over all of the fleet."""

    def read(name, **chosen):
        reader._frame_in_second.cache_clear()  # the test may have stored more within that second
        return reader.table(Query(query=f"panels/{name.removeprefix('panels/')}"), everything | chosen)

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
