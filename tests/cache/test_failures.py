import asyncio
import json
import os
import signal
import time
import zlib

import pytest

from moescope_cache import AsyncRoutingCache, BadInputError, Invalidation, Lookup, RoutingCache, link
from moescope_cache.commands import UnavailableError
from moescope_cache.journal import Journal
from support import wait_until

DECISION = {"text": "a", "model": "coder", "confidence": 0.9}


def test_with_redis_down_everything_says_so_and_then_recovers(cache, redis, messages):
    assert cache.put(**DECISION)
    redis.server.stop()
    for answer in (cache.lookup(text="a"), cache.put(**DECISION)):
        assert not answer
        assert "cannot be reached" in answer.problem
    computed = cache.get_or_compute(lambda: ("poet", 0.5), text="a")
    assert (computed.hit, computed.model, bool(computed.problem)) == (False, "poet", True)
    assert cache.invalidate(model="coder").problem
    assert cache.state("coder") is None
    assert len(messages()) == 1
    redis.server.ensure_running()
    assert cache.put(**DECISION)


def test_a_restart_between_calls_goes_unnoticed(cache, redis):
    assert cache.put(**DECISION)
    redis.server.stop()
    redis.server.ensure_running()
    assert cache.lookup(text="a") == Lookup(False)


def test_a_frozen_redis_is_soon_left_alone_and_its_late_replies_go_to_nobody(connect, redis, monkeypatch):
    patient, cache = connect(redis.url), connect(redis.url, timeout_s=0.05, report=list.clear)
    patient.put(**DECISION)
    wait_until(lambda: cache.lookup(text="a"))
    connections = redis.cli.info("stats")["total_connections_received"]
    monkeypatch.setattr(link, "PAUSE_S", 1)
    os.kill(redis.pid, signal.SIGSTOP)
    try:
        assert {cache.lookup(text="a").problem for _ in range(100)} == {"Redis did not answer in 50 ms."}
        assert not cache.put(**DECISION)
    finally:
        os.kill(redis.pid, signal.SIGCONT)
    assert redis.cli.info("stats")["total_connections_received"] - connections < 10
    wait_until(lambda: cache.lookup(text="another") == Lookup(False))


def test_a_blocked_event_loop_is_not_taken_for_a_slow_redis(redis):
    async def main():
        async with AsyncRoutingCache(redis.url, timeout_s=0.5) as cache:
            asyncio.get_running_loop().call_soon(time.sleep, 0.6)
            return await cache.lookup(text="a")

    assert asyncio.run(main()) == Lookup(False)


def test_a_full_redis_refuses_a_write_whole_and_still_answers(cache, redis):
    cache.put(**DECISION)
    cache.put(embedding=[1, 3], model="coder", confidence=1)
    cache.put(embedding=[1, 4], model="other", confidence=1)
    redis.cli.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
    written = cache.put(embedding=[1, 2], model="poet", confidence=1)
    assert "maxmemory" in written.problem
    assert not redis.cli.keys(f"*{written.digest}")
    assert cache.lookup(text="a")
    assert cache.lookup(embedding=[1, 3.1], min_similarity=0.9).model == "coder"
    assert cache.invalidate(model="coder") == Invalidation(2)
    assert cache.lookup(embedding=[1, 3.1], min_similarity=0.9).model == "other"
    assert cache.invalidate(scope="") == Invalidation(1)
    assert redis.cli.keys("routing_[ilmv]*") == []


def test_a_password_works_and_is_never_shown(connect, redis, messages):
    redis.cli.config_set("requirepass", "right@secret")
    assert connect(f"unix://:right%40secret@{redis.path}?db=2").put(**DECISION)
    problem = connect(f"unix://:wrong-secret@{redis.path}").lookup(text="a").problem
    assert "invalid username-password" in problem
    assert "secret" not in problem + str(messages())


@pytest.mark.parametrize(
    "url",
    [
        "secret",
        "http://:secret@h",
        "redis://:1/secret@h",
        "redis://:secret@h:x",
        "unix://",
        "redis://h?secret=1",
    ],
)
def test_a_wrong_address_is_refused_without_being_quoted(url):
    with pytest.raises(BadInputError, match="must look like") as refusal:
        RoutingCache(url)
    assert "secret" not in str(refusal.value)


def test_a_batch_that_may_not_have_arrived_is_sent_again_unchanged():
    attempts = []

    def send(batches):
        attempts.append(list(batches))
        if len(attempts) == 1:
            raise UnavailableError

    journal = Journal("gateway", send)
    for _ in range(1200):
        journal.record("miss", "", None, None, None, 1.0)
    for _ in range(3):
        journal.flush()
    assert attempts[1][: len(attempts[0])] == attempts[0]
    delivered = [batch for attempt in attempts[1:] for batch in attempt]
    assert sum(len(json.loads(zlib.decompress(batch))["events"]) for batch in delivered) == 1200
