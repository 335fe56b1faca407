"""The routing cache beside bare redis-py, on one Redis. The memory is the client's, or the collector's."""

import asyncio
import http.client
import itertools
import json
import math
import time
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import redis
import redis.asyncio

from benchmarks.common import decisions
from benchmarks.common.decisions import MIN_SIMILARITY, bare_search
from benchmarks.common.services import empty_collector, redis_server
from benchmarks.common.timing import PeakMemory
from benchmarks.speed.table import Row
from moescope_cache import AsyncRoutingCache, RoutingCache
from moescope_cache.storing import GRAPH

SCOPE, CALLS_IN_A_TURN, TURNS = "bench", 50, 30
CLIENT, ASYNC, HTTP = "`RoutingCache`", "`AsyncRoutingCache`", "HTTP API"
CODER = {"model": "coder", "confidence": 1}


def measure(bench):
    size, random = bench.workload, np.random.default_rng(bench.seed)
    vectors = decisions.clustered(size.decisions, size.dimensions, random)
    count = CALLS_IN_A_TURN * (1 if bench.is_quick else TURNS + 1)
    stored = random.choice(vectors, count)
    similar, other_similar, new = (decisions.near(stored, 0.95, random) for _ in range(3))
    unrelated = decisions.uniform(*stored.shape, random)
    texts = [f"Query {number}: " + "what should I know about this? " * 6 for number in range(count)]
    with ExitStack() as stack:
        url, _ = stack.enter_context(redis_server())
        decisions.fill(url, SCOPE, vectors)
        collector = stack.enter_context(empty_collector(redis_url=url, cache_timeout_ms=10_000))
        connection = stack.enter_context(closing(http.client.HTTPConnection(urlsplit(collector.url).netloc)))
        runner = stack.enter_context(asyncio.Runner())
        bare, cache = redis.Redis.from_url(url), stack.enter_context(RoutingCache(url, timeout_s=10))
        bare_async, cache_async = redis.asyncio.Redis.from_url(url), AsyncRoutingCache(url, timeout_s=10)
        stack.callback(lambda: runner.run(cache_async.close()) or runner.run(bare_async.aclose()))
        assert all(cache.put(text=text, scope="texts", **CODER) for text in texts)
        keys = list(itertools.islice(bare.scan_iter("routing:*", 1000), count))

        def over_http(method, path, field, bodies):
            def ask(body):
                connection.request(method, path, body, {"content-type": "application/json"})
                return json.loads(connection.getresponse().read())[field]

            return ask, [json.dumps(body).encode() for body in bodies]

        def lookups(client, vectors, **options):
            return lambda vector: client.lookup(embedding=vector, scope=SCOPE, **options), vectors

        def http_lookups(vectors, **options):
            bodies = ({"embedding": vector, "scope": SCOPE} | options for vector in vectors.tolist())
            return over_http("POST", "/api/routes/lookup", "hit", bodies)

        def searches(client, vectors):
            return lambda vector: bare_search(client, SCOPE, vector, "NOTHREAD"), vectors

        def bare_add(vector):
            return bare.execute_command("VADD", key, "FP32", vector.tobytes(), next(names), *GRAPH)

        def compare(feature, interface, ours, baseline, name, **options):
            server = collector.process if interface == HTTP else None
            _compare(
                bench, runner, Row(feature, interface, f"bare `{name}`"), ours, baseline, server, **options
            )

        key = f"routing_vectors:{SCOPE}"
        by_text = [{"text": text, "scope": "texts"} for text in texts]
        get, near, names = (bare.get, keys), {"min_similarity": MIN_SIMILARITY}, itertools.count()
        exact = partial(compare, baseline=get, name="GET")
        exact("Exact hit by text", CLIENT, (lambda asked: cache.lookup(**asked), by_text), p99_s=0.001)
        exact("Exact hit by embedding", CLIENT, lookups(cache, stored), p99_s=0.001)
        exact("Exact miss", CLIENT, lookups(cache, unrelated), is_hit=False)
        exact("Exact hit by embedding", ASYNC, lookups(cache_async, stored), baseline=(bare_async.get, keys))
        exact("Exact hit by text", HTTP, over_http("POST", "/api/routes/lookup", "hit", by_text), p99_s=0.002)
        exact("Exact hit by embedding", HTTP, http_lookups(stored), p99_s=0.002)
        # The two never ask about the same vector, or the second would find the graph in the CPU's caches.
        search = partial(compare, baseline=searches(bare, other_similar), name="VSIM")
        search("Similar hit", CLIENT, lookups(cache, similar, **near))
        misses = lookups(cache, unrelated, **near), searches(bare, -unrelated)
        compare("Similar miss", CLIENT, *misses, "VSIM", is_hit=False)
        hits = lookups(cache_async, similar, **near), searches(bare_async, other_similar)
        compare("Similar hit", ASYNC, *hits, "VSIM")
        search("Similar hit", HTTP, http_lookups(similar, **near))
        write = partial(
            compare, baseline=(partial(bare.set, "bench"), texts), name="SET", goal_ratio=math.inf
        )
        write("Write by text", CLIENT, (lambda asked: cache.put(**asked, **CODER), by_text))
        write(
            "Write by text",
            HTTP,
            over_http("PUT", "/api/routes", "stored", [each | CODER for each in by_text]),
        )
        puts = (lambda vector: cache.put(embedding=vector, scope=SCOPE, **CODER), new)
        write("Write a new embedding", CLIENT, puts, baseline=(bare_add, similar), name="VADD")


def _compare(bench, runner, row, ours, baseline, server, *, is_hit=True, goal_ratio=1.5, p99_s=None):
    """Each contender is a function and its inputs. Its calls are timed one by one, in turns of 50."""
    row = row._replace(goal_ratio=math.inf if server else goal_ratio)
    tail = Row(f"{row.feature}, p99", row.interface, row.baseline, p99_s)
    if not bench.wants(row):
        return

    async def turn(call, inputs):
        seconds, expected = [], 0
        for each in itertools.islice(inputs, CALLS_IN_A_TURN):
            started = time.perf_counter()
            if asyncio.iscoroutine(answer := call(each)):
                answer = await answer
            seconds.append(time.perf_counter() - started)
            expected += bool(answer) == is_hit
        return seconds, expected

    def turns_of(call, inputs):
        endless = itertools.cycle(inputs)
        return lambda: runner.run(turn(call, endless))

    with bench.case(row):
        peak = PeakMemory(server.pid if server else "self")
        mine, theirs = bench.turns(turns_of(*ours), turns_of(*baseline), rounds=TURNS)
        right = np.mean([expected for _, expected in mine.answers]) / CALLS_IN_A_TURN
        assert right > 0.95, f"only {right:.0%} of the answers were as expected"
        usual, slow = np.transpose(
            [
                np.percentile([seconds for seconds, _ in each.answers[1:] or each.answers], [50, 99])
                for each in (mine, theirs)
            ]
        ).tolist()
        bench.report(row, *usual, peak.read())
        if p99_s:
            bench.report(tail, *slow, peak.read())
