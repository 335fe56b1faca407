"""How often a similarity lookup finds the very nearest decision, as brute force names it."""

import numpy as np
import redis

from benchmarks.common import decisions
from benchmarks.common.markdown import row, table
from benchmarks.common.services import redis_server
from benchmarks.common.workloads import USUAL
from moescope_cache import RoutingCache

QUERIES = 1000


def add_options(parser):
    parser.add_argument("--decisions", type=int, default=USUAL.decisions, help="cache_recall: of each kind")


def measure(options):
    random, count = np.random.default_rng(options.seed), options.decisions
    headings = ("Vectors", "Cosine to a stored one", "Recall", "Bytes a decision")
    table(f"Similarity lookups among {count:,} decisions of {USUAL.dimensions} dimensions", *headings)
    for kind in (decisions.clustered, decisions.uniform):
        vectors = kind(count, USUAL.dimensions, random)
        with redis_server() as (url, _), RoutingCache(url, timeout_s=60) as cache:
            empty = used_memory(url)
            decisions.fill(url, "bench", vectors)
            size = (used_memory(url) - empty) / count
            for cosine in (0.95, 0.85, 0.75):
                asked = decisions.near(random.choice(vectors, QUERIES), cosine, random)
                found = np.mean([finds_nearest(cache, vectors, query) for query in asked])
                row(kind.__name__, cosine, f"{found:.3f}", f"{size:,.0f}")


def finds_nearest(cache, vectors, query):
    answer = cache.lookup(embedding=query, scope="bench", min_similarity=decisions.MIN_SIMILARITY)
    return answer.model == str((vectors @ query).argmax())


def used_memory(url):
    with redis.Redis.from_url(url) as client:
        return client.info("memory")["used_memory"]
