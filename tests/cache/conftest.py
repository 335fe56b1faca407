import asyncio
import inspect
from contextlib import ExitStack

import pytest

from moescope_cache import AsyncRoutingCache, RoutingCache
from redis_servers import redis_server


class Awaited:
    """The async client with the sync one's manners, so that one test serves both."""

    def __init__(self, runner, cache):
        self._runner, self._cache = runner, cache

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._cache, name)(*arguments, **options)
            return self._runner.run(result) if inspect.iscoroutine(result) else result

        return call


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Makes clients, patient by default, since a busy test machine must not look like a slow Redis."""
    with asyncio.Runner() as runner, ExitStack() as stack:

        def connect(url, **options):
            options = {"timeout_s": 10} | options
            if request.param == "sync":
                cache = RoutingCache(url, **options)
            else:
                cache = Awaited(runner, AsyncRoutingCache(url, **options))
            stack.callback(cache.close)
            return cache

        yield connect


@pytest.fixture
def cache(connect, redis):
    return connect(redis.url)
