"""What lookups find. Each test that takes `cache` or `connect` runs on both clients."""

import asyncio
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from decisions import CODER, at
from moescope_cache import AsyncRoutingCache, BadInputError, Lookup, RoutingCache
from moescope_cache.link import BlockingLink
from redis_servers import redis_server


def test_only_the_same_query_in_the_same_scope_hits(cache):
    assert cache.put(embedding=at(0), scope="acme", **CODER)
    assert cache.lookup(embedding=at(0), scope="acme") == Lookup(True, "coder", 0.9, 1.0)
    assert cache.lookup(embedding=at(1), scope="acme") == Lookup(False)
    for other in ("", "acme2", {"tenant": "acme"}):
        assert cache.lookup(embedding=at(0), scope=other, min_similarity=-1) == Lookup(False)


def test_similarity_is_the_cosine_to_the_nearest(cache):
    cache.put(embedding=at(0), **CODER)
    cache.put(embedding=at(90), model="poet", confidence=0.5)
    found = cache.lookup(embedding=at(60), min_similarity=0.4)
    assert found == Lookup(True, "poet", 0.5, pytest.approx(math.sqrt(3) / 2, abs=1e-5))
    assert not cache.lookup(embedding=at(60), min_similarity=0.8661)
    assert cache.lookup(embedding=at(200), min_similarity=-0.5).similarity == pytest.approx(
        -0.34202, abs=1e-5
    )
    for scale in (3, 1e30, 1e-30):
        assert cache.lookup(embedding=np.array(at(0)) * scale, min_similarity=1) == Lookup(
            True, "coder", 0.9, 1
        )


def test_a_new_decision_replaces_the_old_one_and_its_expiry(cache, redis):
    cache.put(embedding=at(0), **CODER)
    digest = cache.put(embedding=at(0), model="poet", confidence=0.1, ttl_s=600).digest
    assert cache.lookup(embedding=at(1), min_similarity=0.9).model == "poet"
    assert redis.cli.ttl(f"routing:{digest}") <= 600
    assert redis.cli.execute_command("VCARD", "routing_vectors:") == 1


@pytest.mark.parametrize("by", [{"scope": ""}, {"model": "coder"}])
def test_a_scope_keeps_one_length_while_it_has_decisions(cache, by):
    cache.put(embedding=at(0), **CODER)
    for call, options in ((cache.put, CODER), (cache.lookup, {}), (cache.lookup, {"min_similarity": 0.5})):
        with pytest.raises(BadInputError, match="length 2, but those of its scope have length 3"):
            call(embedding=[1, 2], **options)
    assert cache.put(embedding=[1, 2], scope="other", **CODER)
    cache.invalidate(**by)
    assert cache.lookup(embedding=[1, 2], min_similarity=0.5) == Lookup(False)
    assert cache.put(embedding=[1, 2], **CODER)
    assert cache.lookup(embedding=[1, 2.1], min_similarity=0.9)


def test_get_or_compute_computes_only_on_a_miss(cache):
    answers = iter([("coder", np.float32(0.5))])
    assert cache.get_or_compute(answers.__next__, embedding=at(0)) == Lookup(False, "coder", 0.5)
    found = cache.get_or_compute(answers.__next__, embedding=at(1), min_similarity=0.99)
    assert (found.hit, found.model) == (True, "coder")
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute(lambda: 1 / 0, text="a")
    with pytest.raises(BadInputError, match="pair"):
        cache.get_or_compute(lambda: "ab", text="a")
    assert not cache.lookup(text="a")


def test_a_lookup_is_one_round_trip(connect, redis):
    cache = connect(redis.url, report=list.clear)
    cache.put(embedding=at(0), **CODER)
    lookups = [
        {"embedding": at(degrees), "min_similarity": least} for degrees in (0, 1, 90) for least in (None, 0.9)
    ]
    for _ in range(2):  # the first round connects
        before = redis.cli.info("stats")["total_writes_processed"]
        for options in lookups:
            cache.lookup(**options)
    assert redis.cli.info("stats")["total_writes_processed"] - before == len(lookups) + 1  # and INFO's own


def test_no_search_runs_on_a_thread_of_redis_where_a_removal_could_crash_it(cache, redis):
    redis.cli.config_set("slowlog-log-slower-than", 0)
    cache.lookup(embedding=[1], min_similarity=0.9)
    logged = BlockingLink(redis.url, 10).call("SLOWLOG", "GET", -1)
    searches = [entry[3] for entry in logged if entry[3][0] == b"VSIM"]
    assert [b"NOTHREAD" in search for search in searches] == [True]


def test_threads_tasks_and_forks_each_get_their_own_answer(redis):
    def is_right(cache, number):
        cache.get_or_compute(lambda: (f"m{number}", 1), text=f"{number}")
        return cache.lookup(text=f"{number}").model == f"m{number}"

    async def burst(cache):
        async def compute():
            return "new", 1

        found = await asyncio.gather(*(cache.get_or_compute(compute, text=f"{n}") for n in range(300)))
        return [each.model for each in found]

    with RoutingCache(redis.url, timeout_s=10) as cache, ThreadPoolExecutor(8) as threads:
        assert all(threads.map(is_right, [cache] * 200, range(200)))
        if not (child := os.fork()):
            os._exit(not all(is_right(cache, number) for number in range(100)))
        assert all(is_right(cache, number) for number in range(100, 200))
        assert os.waitpid(child, 0)[1] == 0
    cache = AsyncRoutingCache(redis.url, timeout_s=10)
    for _ in range(2):  # each on a new loop
        assert asyncio.run(burst(cache)) == [f"m{number}" for number in range(200)] + ["new"] * 100
    asyncio.run(cache.close())


def test_the_blocking_client_works_inside_an_event_loop_and_inside_its_own_compute(redis):
    async def handler(cache):
        def compute():
            return cache.get_or_compute(lambda: ("inner", 1), text="b").model, 0.5

        return cache.get_or_compute(compute, text="a"), cache.lookup(text="a")

    with RoutingCache(redis.url, timeout_s=10) as cache:
        answers = asyncio.run(handler(cache))
    assert [(each.hit, each.model) for each in answers] == [(False, "inner"), (True, "inner")]


@pytest.mark.parametrize("kind", ["Redis 7", "Valkey"])
def test_without_vector_sets_exact_matching_works_and_similarity_says_what_it_needs(connect, kind):
    with redis_server(kind) as redis:
        cache = connect(redis.url, max_decisions=2)
        assert all(cache.put(embedding=at(degrees), ttl_s=100 + degrees, **CODER) for degrees in (2, 3, 0))
        assert cache.lookup(embedding=at(0)) == Lookup(True, "coder", 0.9, 1.0)
        for degrees, hit in ((0, True), (1, False)):
            found = cache.lookup(embedding=at(degrees), min_similarity=0.9)
            assert found.hit == hit
            assert "Redis 8" in found.problem
        with pytest.raises(BadInputError, match="length"):
            cache.lookup(embedding=[1])
        assert cache.invalidate(model="coder").removed == 2
        assert not cache.lookup(embedding=at(0))
        cache.close()
        assert redis.cli.keys() == ["routing_events"]


def test_the_client_imports_none_of_the_collectors_packages():
    heavy = "{'torch', 'chdb', 'clickhouse_connect', 'fastapi', 'pydantic', 'pyarrow', 'moescope_collector'}"
    code = f"import sys, moescope_cache; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
