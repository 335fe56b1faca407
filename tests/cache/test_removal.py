"""Expiry, invalidation, sweeps and full scopes, also when they race with writes."""

import asyncio
import itertools
import time
from functools import partial

import numpy as np
import pytest

from decisions import CODER, at
from moescope_cache import AsyncRoutingCache, BadInputError, RoutingCache, storing
from moescope_cache.link import MAX_ASYNC_CONNECTIONS, BlockingLink, finish
from moescope_cache.query import checked_query
from moescope_cache.removing import sweep
from support import wait_until


@pytest.mark.parametrize("death", ["expiry", "invalidation"])
def test_dead_decisions_neither_match_nor_hide_a_live_one(redis, death):
    crowd = np.eye(16)[0] + np.random.default_rng(0).normal(0, 0.01, (300, 16))
    with RoutingCache(redis.url, timeout_s=10) as cache:
        cache.put(embedding=np.eye(16)[0] + 0.4 * np.eye(16)[1], model="live", confidence=1)
        ttl_s = 1 if death == "expiry" else 600
        keys = [f"routing:{cache.put(embedding=each, ttl_s=ttl_s, **CODER).digest}" for each in crowd]
        if death == "invalidation":
            assert cache.invalidate(model="coder").removed == 300
        wait_until(lambda: not redis.cli.exists(*keys))
        assert not cache.lookup(embedding=crowd[0])
        assert cache.lookup(embedding=crowd[0], min_similarity=0.9).model == "live"
        assert not cache.lookup(embedding=crowd[0], min_similarity=0.99)


@pytest.mark.parametrize("prefix", ["routing:", "routing_meta:"])
def test_a_query_whose_key_was_deleted_misses_and_its_vector_can_still_be_invalidated(cache, redis, prefix):
    redis.cli.delete(prefix + cache.put(embedding=at(0), **CODER).digest)
    cache.put(embedding=at(20), model="live", confidence=1)
    assert not cache.lookup(embedding=at(0))
    assert cache.lookup(embedding=at(0), min_similarity=0.9).model == "live"
    cache.invalidate(model="coder")
    assert cache.lookup(embedding=at(1), min_similarity=0.9).model == "live"


def test_decisions_whose_index_was_evicted_never_match_again(cache, redis):
    cache.put(embedding=at(0), **CODER)
    redis.cli.delete("routing_index:")
    for _ in range(2):
        assert not cache.lookup(embedding=at(0))
        assert not cache.lookup(embedding=at(1), min_similarity=0.9)
        assert cache.put(text="a", **CODER)


@pytest.mark.parametrize("wrong_s", [-86_400, 86_400])
def test_expiry_is_by_the_clock_of_redis(cache, redis, monkeypatch, wrong_s):
    monkeypatch.setattr(time, "time", lambda true=time.time: true() + wrong_s)
    live = cache.put(embedding=at(20), model="live", confidence=1).digest
    brief = cache.put(embedding=at(0), ttl_s=0.05, **CODER).digest
    wait_until(lambda: not redis.cli.exists(f"routing:{brief}"))
    assert 3500 < redis.cli.ttl(f"routing:{live}") <= 3600
    assert cache.lookup(embedding=at(1), min_similarity=0.9).model == "live"


def interrupted(link, work, trip, intruder):
    """Calls `intruder` just before this round trip of the work, or else after the last."""
    trips = itertools.count()

    def counted(redis, *commands):
        if next(trips) == trip:
            intruder()
        return redis(*commands)

    finish(link.run(lambda redis: work(partial(counted, redis))))
    if next(trips) <= trip:
        intruder()


def writing(embedding, model):
    query = checked_query(None, embedding, "")
    return partial(storing.store, query=query, choice=storing.Choice(model, 1, 600_000), max_decisions=10)


@pytest.mark.parametrize("trip", range(7))
@pytest.mark.parametrize("is_interrupted", ["sweep", "write"])
def test_a_sweep_never_takes_a_decision_that_was_just_made_again(redis, is_interrupted, trip):
    link, query = BlockingLink(redis.url, 10), checked_query(None, at(0), "")
    with RoutingCache(redis.url, timeout_s=10) as cache:
        cache.put(embedding=at(90), **CODER)
        cache.put(embedding=at(0), ttl_s=0.02, **CODER)
        wait_until(lambda: not redis.cli.exists(f"routing:{query.digest}"))
        write = writing(at(0), "new")
        first, second = (sweep, write) if is_interrupted == "sweep" else (write, sweep)
        interrupted(link, first, trip, lambda: finish(link.run(second)))
        assert cache.lookup(embedding=at(0)).model == "new"
        assert cache.lookup(embedding=at(1), min_similarity=0.9).model == "new"


def test_of_two_first_writes_with_different_lengths_the_later_is_refused(cache, redis):
    write = writing([1, 2], "late")
    with pytest.raises(BadInputError, match="length 2"):
        interrupted(BlockingLink(redis.url, 10), write, 1, lambda: cache.put(embedding=at(0), **CODER))
    assert cache.lookup(embedding=at(1), min_similarity=0.9).model == "coder"


def test_writers_at_the_same_moment_keep_a_scope_bounded(redis):
    async def burst():
        async with AsyncRoutingCache(redis.url, timeout_s=10, max_decisions=20) as cache:
            return await asyncio.gather(*(cache.put(embedding=at(n / 2), **CODER) for n in range(600)))

    assert all(asyncio.run(burst()))
    size = redis.cli.zcard("routing_index:")
    assert redis.cli.execute_command("VCARD", "routing_vectors:") == len(redis.cli.keys("routing:*")) == size
    assert size <= 20 + 3 * MAX_ASYNC_CONNECTIONS


def test_writes_and_sweeps_clear_what_has_expired(cache, redis, monkeypatch):
    monkeypatch.setattr(storing, "OVERDUE_MS", 0)
    cache.put(embedding=at(0), **CODER)
    for degrees in range(1, 41):
        last = cache.put(embedding=at(degrees), scope=f"{degrees % 2 or ''}", ttl_s=0.5, **CODER)
    wait_until(lambda: not redis.cli.exists(f"routing:{last.digest}"))
    before = redis.cli.zcard("routing_index:")
    for _ in range(2):
        cache.put(text="elsewhere", scope="other", **CODER)
    assert redis.cli.zcard("routing_index:") < max(before, 2)
    link = BlockingLink(redis.url, 10)
    wait_until(lambda: not finish(link.run(sweep)))
    assert redis.cli.execute_command("VCARD", "routing_vectors:") == redis.cli.zcard("routing_index:") == 1
    assert sorted(redis.cli.zrange("routing_scopes", 0, -1)) == ["", "other"]


def test_a_full_scope_gives_up_what_expires_first(connect, redis):
    cache = connect(redis.url, max_decisions=10)
    for degrees in range(50):
        assert cache.put(embedding=at(degrees), ttl_s=100 + degrees, **CODER)
    assert [degrees for degrees in range(50) if cache.lookup(embedding=at(degrees))] == [*range(40, 50)]
    assert redis.cli.execute_command("VCARD", "routing_vectors:") == len(redis.cli.keys("routing:*")) == 10
    assert cache.put(embedding=at(99), ttl_s=50, **CODER)
    assert cache.lookup(embedding=at(99))


def test_invalidation_by_model_scope_or_both(cache, redis):
    queries = {
        (scope, model): [{"text": model, "scope": scope}, {"embedding": at(degrees), "scope": scope}]
        for scope in ("", "a*", "ab")
        for model, degrees in (("coder", 0), ("poet", 90))
    }
    for (_, model), both in queries.items():
        for query in both:
            cache.put(**query, model=model, confidence=1)

    def left():
        hits = {key: [cache.lookup(**query).hit for query in both] for key, both in queries.items()}
        assert all(text == embedding for text, embedding in hits.values())
        return [key for key, (hit, _) in hits.items() if hit]

    assert cache.invalidate(scope="a*").removed == 4
    assert cache.invalidate(scope="", model="poet").removed == 2
    assert left() == [("", "coder"), ("ab", "coder"), ("ab", "poet")]
    assert cache.invalidate(model="coder").removed == 4
    assert left() == [("ab", "poet")]
    assert cache.lookup(embedding=at(1), scope="ab", min_similarity=-1).model == "poet"
    assert len(redis.cli.keys("routing:*")) == len(redis.cli.keys("routing_meta:*")) == 2
    with pytest.raises(BadInputError, match="give a model"):
        cache.invalidate()
