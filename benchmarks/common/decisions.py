"""Made-up embeddings, and a routing cache that is filled with them."""

import numpy as np

from benchmarks.common.markdown import progress
from moescope_cache import RoutingCache

MIN_SIMILARITY = 0.7


def uniform(count, length, random):
    """`[count, length]` unit vectors with no structure: the graph's worst case."""
    return _unit(random.normal(size=(count, length)))


def clustered(count, length, random):
    """The same in topics, with paraphrases of each topic's questions."""
    questions = near(random.choice(uniform(100, length, random), count // 20), 0.7, random)
    popularity = 1 / np.arange(10, len(questions) + 10)
    return near(random.choice(questions, count, p=popularity / popularity.sum()), 0.95, random)


def near(centres, cosine, random):
    """Each at about this cosine to its centre."""
    return _unit(centres * cosine + uniform(*centres.shape, random) * np.sqrt(1 - cosine**2))


def fill(url, scope, vectors):
    """Decision number n is for the model "n", so that an answer says which was found."""
    with RoutingCache(url, timeout_s=60, report=list.clear) as cache:
        for number, vector in enumerate(vectors):
            assert cache.put(embedding=vector, scope=scope, model=str(number), confidence=1, ttl_s=86_400)
            if number % 10_000 == 9999:
                progress(f"Filling {scope}: {number + 1:,} of {len(vectors):,}")


def bare_search(client, scope, vector, *options):
    """The name of the nearest vector and its score, as redis-py alone would ask."""
    key = f"routing_vectors:{scope}"
    return client.execute_command("VSIM", key, "FP32", vector.tobytes(), "WITHSCORES", "COUNT", 1, *options)


def _unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)
