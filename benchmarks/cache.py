"""The routing cache beside bare redis-py, on the same Redis: round trips, latency and recall.

python benchmarks/cache.py [--decisions 100000] [--keep FOLDER]

Filling Redis takes several minutes, which --keep saves on later runs.
"""

import argparse
import asyncio
import http.client
import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import redis
import redis.asyncio

from harness import collector, row, table
from moescope_cache import AsyncRoutingCache, RoutingCache
from moescope_cache.query import checked_query
from moescope_collector.cache.private_redis import find_program

LENGTH = 384
YEAR_S = 365 * 86_400  # so that a kept file stays good
THRESHOLD = 0.7
CODER = {"model": "coder", "confidence": 1}
KINDS = {
    "clustered": "topics, and paraphrases within them",
    "uniform": "no structure, the graph's worst case",
}


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def near(centres, cosine, random):
    """`[n, LENGTH]`, each at about this cosine to its centre."""
    return unit(centres * cosine + unit(random.normal(size=centres.shape)) * np.sqrt(1 - cosine**2))


def embeddings(kind, count):
    random = np.random.default_rng(0)
    if kind == "uniform":
        return unit(random.normal(size=(count, LENGTH)))
    topics = unit(random.normal(size=(100, LENGTH)))
    questions = near(topics[random.integers(100, size=count // 20)], 0.7, random)
    popularity = 1 / np.arange(10, len(questions) + 10)
    return near(random.choice(questions, count, p=popularity / popularity.sum()), 0.95, random)


@contextmanager
def redis_server(folder):
    """On loopback TCP, as a gateway would reach it. It loads the folder's dump.rdb, if there is one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--rdbcompression", "no"]
    with subprocess.Popen([find_program(), *options], cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            url = f"redis://127.0.0.1:{port}"
            while process.poll() is None:
                with suppress(redis.ConnectionError, redis.TimeoutError):  # while Redis loads
                    redis.Redis.from_url(url).ping()
                    break
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


def fill(url, scope, vectors):
    """Decision number n is for the model "n", so that an answer says which was found."""
    if redis.Redis.from_url(url).zcard(f"routing_index:{scope}") == len(vectors):
        return False
    with RoutingCache(url, timeout_s=60, max_decisions=len(vectors), report=list.clear) as cache:
        cache.invalidate(scope=scope)
        for number, vector in enumerate(vectors):
            assert cache.put(embedding=vector, scope=scope, model=str(number), confidence=1, ttl_s=YEAR_S)
            if number % 10_000 == 0:
                print(f"Filling {scope}: {number:,} of {len(vectors):,}", flush=True)
    return True


async def latencies(contenders, calls):
    """Microseconds, by name. Contenders take turns in runs of 50, and never see one another's queries."""
    times, surprises = {name: [] for name in contenders}, dict.fromkeys(contenders, 0)
    for first in range(0, (calls + 50) * len(contenders), 50):
        name = list(contenders)[first // 50 % len(contenders)]
        for number in range(first, first + 50):
            started = time.perf_counter()
            if asyncio.iscoroutine(answer := contenders[name](number)):
                answer = await answer
            times[name].append((time.perf_counter() - started) * 1e6)
            surprises[name] += bool(answer) == ("miss" in name)
    assert max(surprises.values()) < calls / 10, f"these are not timing what they say: {surprises}"
    return {name: np.percentile(each[50:], [50, 99]) for name, each in times.items()}


async def report(title, contenders, calls, bare):
    table(title, "Call", "p50, us", "p99, us", "p50 over bare", "Round trips")
    times = await latencies(contenders, calls)
    for name, (p50, p99) in times.items():
        floor = next(
            times[each][0] for each in times if "bare" in each and ("async" in each) == ("async" in name)
        )
        trips = []
        for number in range(21):
            before = bare.info("stats")["total_writes_processed"]
            if asyncio.iscoroutine(answer := contenders[name](number)):
                await answer
            trips.append(bare.info("stats")["total_writes_processed"] - before - 1)  # INFO's own reply
        row(name, f"{p50:.0f}", f"{p99:.0f}", f"{p50 / floor:.2f}x", f"{np.median(trips):g}")


async def measure_latency(url, http_url, vectors, calls):
    scope, random = "clustered", np.random.default_rng(1)
    stored = vectors[random.integers(len(vectors), size=5003)]
    similar, unrelated = near(stored, 0.95, random), unit(random.normal(size=stored.shape))
    lists, texts = (
        stored.tolist(),
        [f"Query {n}: " + "what should I know about this? " * 6 for n in range(5003)],
    )
    keys = [f"routing:{checked_query(None, each, scope).digest}" for each in stored]
    bare, bare_async = redis.Redis.from_url(url), redis.asyncio.Redis.from_url(url)
    cache, cache_async = RoutingCache(url, timeout_s=10), AsyncRoutingCache(url, timeout_s=10)
    connection = http.client.HTTPConnection(urlsplit(http_url).netloc)
    for text in texts:
        cache.put(text=text, scope="texts", **CODER)

    def each(call, inputs):
        return lambda number: call(inputs[number % len(inputs)])

    def over_http(bodies):
        def post(body):
            connection.request("POST", "/api/routes/lookup", body, {"content-type": "application/json"})
            return json.loads(connection.getresponse().read())["hit"]

        return each(post, [json.dumps(body).encode() for body in bodies])

    def vsim(client, *options):
        command, wanted = ("VSIM", f"routing_vectors:{scope}", "FP32"), ("WITHSCORES", "COUNT", 1, *options)
        return lambda vector: client.execute_command(*command, vector.tobytes(), *wanted)

    def nearest(client):
        return lambda vector: client.lookup(embedding=vector, scope=scope, min_similarity=THRESHOLD)

    exact = {
        "bare GET": each(bare.get, keys),
        "client, text": each(lambda text: cache.lookup(text=text, scope="texts"), texts),
        "client, array": each(lambda vector: cache.lookup(embedding=vector, scope=scope), stored),
        "client, list": each(lambda vector: cache.lookup(embedding=vector, scope=scope), lists),
        "client, array, miss": each(lambda vector: cache.lookup(embedding=vector, scope=scope), unrelated),
        "bare async GET": each(bare_async.get, keys),
        "async client, array": each(lambda vector: cache_async.lookup(embedding=vector, scope=scope), stored),
        "HTTP, text": over_http({"text": text, "scope": "texts"} for text in texts),
        "HTTP, embedding": over_http({"embedding": vector, "scope": scope} for vector in lists),
    }
    by_similarity = {
        "bare VSIM": each(vsim(bare), similar),
        "bare VSIM NOTHREAD, as the client asks": each(vsim(bare, "NOTHREAD"), similar),
        "client": each(nearest(cache), similar),
        "client, miss": each(nearest(cache), unrelated),
        "bare async VSIM": each(vsim(bare_async), similar),
        "async client": each(nearest(cache_async), similar),
        "HTTP": over_http(
            {"embedding": vector, "scope": scope, "min_similarity": THRESHOLD} for vector in similar.tolist()
        ),
    }
    await report(f"Exact lookups among {len(vectors):,} decisions of {LENGTH} dimensions", exact, calls, bare)
    await report(f"Similarity lookups, at a cosine of {THRESHOLD} or more", by_similarity, calls // 3, bare)
    writes = {
        "bare SET": each(lambda text: bare.set("benchmark", text), texts),
        "client, text": each(lambda text: cache.put(text=text, scope="texts", **CODER), texts),
        "client, new embedding": each(
            lambda vector: cache.put(embedding=vector, scope=scope, **CODER), similar
        ),
    }
    await report("Writes", writes, calls // 10, bare)
    cache.close()
    await cache_async.close()
    await bare_async.aclose()


def measure_recall(url, sets, queries):
    table(
        "How often the very nearest decision is found",
        "Vectors",
        "Cosine to a stored one",
        "Client",
        "Bare VSIM",
    )
    bare, random = redis.Redis.from_url(url), np.random.default_rng(2)
    with RoutingCache(url, timeout_s=60) as cache:
        for scope, vectors in sets.items():
            for cosine in (0.95, 0.85, 0.75):
                asked = near(vectors[random.integers(len(vectors), size=queries)], cosine, random)
                found = [0, 0]
                for some in np.array_split(asked, max(1, queries // 100)):
                    for query, best in zip(some, (some @ vectors.T).argmax(axis=1), strict=True):
                        answer = cache.lookup(embedding=query, scope=scope, min_similarity=THRESHOLD)
                        digests = bare.execute_command(
                            "VSIM", f"routing_vectors:{scope}", "FP32", query.tobytes(), "COUNT", 1
                        )
                        found[0] += answer.model == str(best)
                        found[1] += digests[0].decode() == checked_query(None, vectors[best], scope).digest
                row(f"{scope}: {KINDS[scope]}", cosine, *(f"{each / queries:.3f}" for each in found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=100_000, help="of each kind")
    parser.add_argument("--calls", type=int, default=3000, help="of each contender")
    parser.add_argument("--keep", type=Path, help="a folder for the filled Redis's file, to use again")
    options = parser.parse_args()
    if not find_program():
        parser.error("this needs redis-server 8, which `make setup` installs")
    sets = {kind: embeddings(kind, options.decisions) for kind in KINDS}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with redis_server(folder) as url:
            admin = redis.Redis.from_url(url, socket_timeout=600)
            if any([fill(url, *each) for each in sets.items()]) and options.keep:  # noqa: C419
                admin.save()
            memory = admin.info("memory")["used_memory"] / len(sets) / options.decisions
            print(f"Redis {admin.info()['redis_version']} holds {memory:,.0f} bytes for each decision.")
            measure_recall(url, sets, options.calls // 3)
            with collector(MOESCOPE_REDIS_URL=url, MOESCOPE_CACHE_TIMEOUT_MS="10000") as http_url:
                asyncio.run(measure_latency(url, http_url, sets["clustered"], options.calls))


if __name__ == "__main__":
    main()
