"""A gateway that caches its choice of model. Run it beside `moescope serve`, and see the Gateway dashboard.

Its users ask mostly about code, and later mostly about mathematics, which RoutingDrift notices.
"""

import argparse
import asyncio
import random
import time
import zlib
from collections import Counter

import numpy as np

from moescope_cache import AsyncRoutingCache

POLICY = 7  # in the scope, so that a new router never meets the old one's decisions
TENANTS = ["acme", "initech"]
OPENINGS = ["", "please", "can you", "quickly", "help me to"]
TASKS = {
    "qwen3-coder": "fix the bug in my {} function and add a unit test for {}",
    "deepseek-r1": "prove that the {} series converges and find the limit of {}",
    "deepseek-v3": "write a short friendly story about the {} that met a {}",
}
NOUNS = "parser cache sort tree graph queue river fox prime matrix moon clock".split()  # noqa: SIM905


def embed(text: str) -> np.ndarray:
    """Counts words. A real gateway has a sentence encoder here, such as MiniLM."""
    return np.bincount([zlib.crc32(word.encode()) % 384 for word in text.split()], minlength=384)


async def choose_model(embedding: np.ndarray) -> tuple[str, float]:
    """The router whose work is worth caching. The sleep stands for a real one's classifier."""
    await asyncio.sleep(random.uniform(0.005, 0.010))
    scores = {model: 1.25 ** (embed(task) @ embedding) for model, task in TASKS.items()}
    best = max(scores, key=scores.get)
    return best, scores[best] / sum(scores.values())


async def route(cache: AsyncRoutingCache, tenant: str, prompt: str):
    embedding = embed(prompt)
    return await cache.get_or_compute(
        lambda: choose_model(embedding),
        embedding=embedding,
        scope={"tenant": tenant, "policy": POLICY},
        min_similarity=0.95,
        ttl_s=60,
    )


def next_prompt(has_shifted: bool) -> str:
    [task] = random.choices(list(TASKS.values()), [2, 6, 2] if has_shifted else [6, 1, 3])
    return f"{random.choice(OPENINGS)} {task.format(*random.choices(NOUNS, k=2))}"


async def main(duration_s: float, shift_s: float) -> None:
    models, hits, started = Counter(), 0, time.monotonic()
    async with AsyncRoutingCache() as cache:  # at MOESCOPE_REDIS_URL, or else the collector's own Redis
        while (elapsed_s := time.monotonic() - started) < duration_s:
            decision = await route(cache, random.choice(TENANTS), next_prompt(elapsed_s > shift_s))
            models[decision.model] += 1  # here the request would go on to that model
            hits += decision.hit
            if models.total() % 500 == 0:
                state = await cache.state("gateway") or {"alerts": []}
                firing = [alert["rule"] for alert in state["alerts"]]
                print(f"{elapsed_s:.0f} s: {hits / models.total():.0%} hits, firing: {firing}", flush=True)
            await asyncio.sleep(0.01)
    print(f"Routed {models.total()} requests, {hits} from the cache: {dict(models)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=300, help="seconds of traffic")
    parser.add_argument("--shift", type=float, default=180, help="seconds until the traffic changes")
    options = parser.parse_args()
    asyncio.run(main(options.duration, options.shift))
