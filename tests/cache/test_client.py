import asyncio
import hashlib
import itertools
import math
import os
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moescope_cache import AsyncRoutingCache, BadInputError, Lookup, RoutingCache, storing
from moescope_cache.link import MAX_ASYNC_CONNECTIONS, Link
from moescope_cache.query import MAX_EMBEDDING_LENGTH, checked_query, scope_name
from moescope_cache.removing import sweep
from redis_servers import redis_server
from support import wait_until

CODER = {"model": "coder", "confidence": 0.9}


def at(degrees):
    return [math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), 0]


def test_the_keys_are_as_documented_and_hold_no_text(cache, redis):
    scope = {"tenant": "a&b", "policy": 7}
    digest = hashlib.sha256("policy=7&tenant=a%26b\ntext\nmy secret é".encode()).hexdigest()
    assert cache.put(text="my secret é", scope=scope, **CODER).digest == digest
    assert redis.cli.get(f"routing:{digest}") == "coder"
    meta = redis.cli.hgetall(f"routing_meta:{digest}")
    assert float(meta.pop("chosen_at")) == pytest.approx(time.time(), abs=60)
    assert meta == {"model": "coder", "confidence": "0.9"}
    assert redis.cli.pexpiretime(f"routing:{digest}") == redis.cli.pexpiretime(f"routing_meta:{digest}")
    assert 3500 < redis.cli.ttl(f"routing:{digest}") <= 3600

    digest = hashlib.sha256(b"\nembedding\n" + struct.pack("<2f", 0.1, 0)).hexdigest()
    assert cache.put(embedding=[0.1, -0.0], **CODER).digest == digest
    cache.flush()
    assert all(redis.cli.ttl(key) > 0 for key in redis.cli.scan_iter())
    redis.cli.config_set("rdbcompression", "no")
    redis.cli.save()
    assert b"secret" not in (redis.path.parent / "dump.rdb").read_bytes()


words = st.text("ab=&%\n7", max_size=3)
scopes = words | st.dictionaries(words, words, min_size=1, max_size=2)


@given(st.lists(st.tuples(scopes, words.filter(bool)), min_size=2, max_size=30))
def test_different_queries_have_different_digests(queries):
    seen = {}
    for scope, text in queries:
        assert seen.setdefault(checked_query(text, None, scope).digest, (scope, text)) == (scope, text)


def test_every_form_of_one_vector_has_one_digest():
    values = [0.5, -2.0, 0.0]
    arrays = [np.array(values, kind) for kind in ("f2", "f4", ">f4", "f8")]
    forms = [values, tuple(values), *arrays, np.repeat(arrays[1], 2)[::2], memoryview(arrays[3])]
    assert len({checked_query(None, form, "").digest for form in forms}) == 1
    assert scope_name({"b": 1, "a": "x"}) == scope_name({"a": "x", "b": "1"}) != scope_name("a=x&b=1")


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


def interrupted(steps, trip, intruder):
    """Calls `intruder` just before this round trip of the steps, or else after the last."""
    replies = None
    try:
        for number in itertools.count():
            commands = steps.send(replies)
            if number == trip:
                intruder()
            replies = yield commands
    except StopIteration:
        if number <= trip:
            intruder()


@pytest.mark.parametrize("trip", range(7))
@pytest.mark.parametrize("is_interrupted", ["sweep", "write"])
def test_a_sweep_never_takes_a_decision_that_was_just_made_again(redis, is_interrupted, trip):
    link, query = Link(redis.url, 10), checked_query(None, at(0), "")
    with RoutingCache(redis.url, timeout_s=10) as cache:
        cache.put(embedding=at(90), **CODER)
        cache.put(embedding=at(0), ttl_s=0.02, **CODER)
        wait_until(lambda: not redis.cli.exists(f"routing:{query.digest}"))
        write = storing.store(query, storing.Choice("new", 1, 600_000), 10)
        first, second = (sweep(), write) if is_interrupted == "sweep" else (write, sweep())
        link.run(interrupted(first, trip, lambda: link.run(second)))
        assert cache.lookup(embedding=at(0)).model == "new"
        assert cache.lookup(embedding=at(1), min_similarity=0.9).model == "new"


def test_of_two_first_writes_with_different_lengths_the_later_is_refused(cache, redis):
    write = storing.store(checked_query(None, [1, 2], ""), storing.Choice("late", 1, 600_000), 10)
    with pytest.raises(BadInputError, match="length 2"):
        Link(redis.url, 10).run(interrupted(write, 1, lambda: cache.put(embedding=at(0), **CODER)))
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
    link = Link(redis.url, 10)
    wait_until(lambda: not link.run(sweep()))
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


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"embedding": []}, "empty"),
        ({"embedding": [0, -0.0]}, "all zero"),
        ({"embedding": [1e-60]}, "all zero"),
        ({"embedding": [1, math.nan]}, "not finite"),
        ({"embedding": np.array([1, -math.inf], "f4")}, "not finite"),
        ({"embedding": [1e39]}, "not finite"),
        ({"embedding": np.array([1e39])}, "not finite"),
        ({"embedding": [1] * (MAX_EMBEDDING_LENGTH + 1)}, "too long"),
        ({"embedding": ["1"]}, "flat list"),
        ({"embedding": [[1, 2]]}, "flat list"),
        ({"embedding": np.ones((1, 2))}, "flat list"),
        ({"embedding": "a prompt"}, "flat list"),
        ({}, "either"),
        ({"text": "a", "embedding": [1]}, "not both"),
        ({"text": ""}, "empty"),
        ({"text": b"a"}, "string"),
        ({"text": "\ud800"}, "surrogate"),
        ({"text": "a", "scope": "\ud800"}, "surrogate"),
        ({"text": "a", "scope": "x" * 1025}, "too long"),
        ({"text": "a", "scope": {"tenant": None}}, "scope must be"),
        ({"text": "a", "model": " "}, "model must not be empty"),
        ({"text": "a", "model": "a\x1b[2J"}, "printable"),
        ({"text": "a", "confidence": 1.5}, "confidence must be from 0 to 1"),
        ({"text": "a", "confidence": math.nan}, "confidence"),
        ({"text": "a", "confidence": "high"}, "confidence must be a number"),
        ({"text": "a", "ttl_s": 0}, "ttl_s"),
        ({"text": "a", "compute_ms": -1}, "compute_ms"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_input_names_its_cause(tmp_path, options, cause):
    with pytest.raises(BadInputError, match=cause):
        RoutingCache(f"unix://{tmp_path}/none").put(**CODER | options)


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
    with closing(Link(redis.url, 10)) as link:
        searches = [entry[3] for entry in link.call("SLOWLOG", "GET", -1) if entry[3][0] == b"VSIM"]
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
