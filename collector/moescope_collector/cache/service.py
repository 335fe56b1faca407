"""The collector's side of the cache: finds or starts Redis, and does the work that no request waits for."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from moescope_cache import AsyncRoutingCache, BadInputError
from moescope_cache.address import private_socket, socket_url
from moescope_cache.client import PATIENT_TIMEOUT_S
from moescope_cache.commands import UnavailableError
from moescope_cache.link import BlockingLink, finish
from moescope_cache.removing import sweep
from moescope_collector import monitoring
from moescope_collector.cache import events, live_state
from moescope_collector.cache.private_redis import find_program, private_redis
from moescope_collector.errors import UserError
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import explain

logger = logging.getLogger("moescope")

EVENTS_EVERY_S, SWEEP_EVERY_S, STATE_EVERY_S, RESTART_EVERY_S = 1, 1, 5, 1
PAST_THE_BEAT_S = 1.5  # when gateways, which report each second, have reported all of a span
CATCH_UP_REST_S = 0.01  # between the steps of a backlog, so that lookups keep most of Redis


@contextmanager
def running_cache(store: Store, settings: Settings) -> Iterator[AsyncRoutingCache | None]:
    """Yields the client that serves HTTP, or None if there is no Redis."""
    with ExitStack() as stack:
        url = settings.redis_url.get_secret_value() if settings.redis_url else _start_redis(stack, settings)
        if url is None:
            yield None
            return
        try:
            redis = BlockingLink(url, PATIENT_TIMEOUT_S)
        except BadInputError as error:
            raise UserError(f"redis_url (MOESCOPE_REDIS_URL): {error}") from None
        stack.callback(lambda: finish(redis.close()))
        drain = events.Drain(redis, store)
        if not settings.redis_url:  # what still waits in a private Redis would go with it
            stack.callback(_drain_all, drain)
        for name, every_s, work in (
            ("gateway_events", EVENTS_EVERY_S, drain.step),
            ("cache_sweep", SWEEP_EVERY_S, lambda: finish(redis.run(sweep))),
            ("live_state", STATE_EVERY_S, partial(live_state.publish, redis, store)),
        ):
            stack.enter_context(_repeating(name, every_s, work))
        cache = AsyncRoutingCache(
            url,
            timeout_s=settings.cache_timeout_ms / 1000,
            max_decisions=settings.cache_max_decisions,
            report=partial(events.report, redis, store),
        )
        stack.callback(cache.flush)
        yield cache


def _start_redis(stack: ExitStack, settings: Settings) -> str | None:
    if (program := find_program()) is None:
        return None
    path = private_socket(settings.data)
    try:
        server = stack.enter_context(private_redis(program, path))
    except OSError as error:
        logger.error("Going on without the routing cache: %s", error)
        return None
    stack.enter_context(_repeating("redis_restart", RESTART_EVERY_S, server.ensure_running))
    return socket_url(path)


def _drain_all(drain: events.Drain) -> None:
    try:
        while drain.step(is_last=True):
            pass
    except UnavailableError as error:
        logger.error("The gateways' last events may be lost: %s", error)


@contextmanager
def _repeating(name: str, every_s: float, work: Callable[[], object]) -> Iterator[None]:
    """Runs `work` on a thread of its own. It returns something true if it has more to do at once."""
    stopping = threading.Event()

    def repeat() -> None:
        has_more = is_failing = False
        while not stopping.wait(CATCH_UP_REST_S if has_more else (PAST_THE_BEAT_S - time.time()) % every_s):
            try:
                has_more, is_failing = bool(work()), False
            except Exception as error:  # whatever it is, the work must go on
                monitoring.FAILURES.labels(name).inc()
                is_shutdown = stopping.is_set() or getattr(error, "name", None) == "QUERY_WAS_CANCELLED"
                if not (is_failing or is_shutdown):
                    logger.error(
                        "Routing cache: %s failed, and will be tried again: %s", name, explain(error)
                    )
                has_more, is_failing = False, True

    thread = threading.Thread(target=repeat, name=f"moescope-{name}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
