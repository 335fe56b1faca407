from contextlib import closing

import pytest

from moescope_collector.store.clickhouse import Store
from simulated_fleet import (
    Fleet,
)


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("store"))) as store:
        yield store


@pytest.fixture
def store(shared_store):
    """Without the models and alerts of other tests, which an evaluator would take up."""
    yield shared_store
    tables = ("layer_loads", "window_reports", "expert_rollups", "alert_episodes", "drift_scores")
    shared_store.database.change_schema([f"TRUNCATE TABLE {table}" for table in tables])


@pytest.fixture
def fleet(store, name, messages):
    yield Fleet(store, name)
    assert messages() == []
