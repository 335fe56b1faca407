from contextlib import ExitStack, closing

import pytest

from inbox import Inbox
from moescope_collector.store.database import Database
from moescope_collector.store.migrations import migrate


@pytest.fixture
def new_inbox():
    with ExitStack() as stack:
        yield lambda *reply, **options: stack.enter_context(Inbox(*reply, **options))


@pytest.fixture
def inbox(new_inbox):
    return new_inbox()


@pytest.fixture(scope="module")
def shared_database(tmp_path_factory):
    with closing(Database(None, tmp_path_factory.mktemp("outbox"), None)) as database:
        migrate(database)
        yield database


@pytest.fixture
def database(shared_database):
    shared_database.change_schema(["TRUNCATE TABLE alert_deliveries"])
    return shared_database
