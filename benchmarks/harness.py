"""What the benchmarks share: fair timing, skewed routing, and a collector of their own."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import numpy as np

MOESCOPE = [sys.executable, "-m", "moescope_collector"]


def medians(*contenders, rounds, clock=time.perf_counter):
    """Seconds per call. The contenders take turns, so that a noisy moment hits them all."""
    seconds = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for times, contender in zip(seconds, contenders, strict=True):
            started = clock()
            contender()
            times.append(clock() - started)
    return [statistics.median(times[1:]) for times in seconds]  # the first round warms up


def skewed_shares(layers, experts):
    """`[layers, experts]`, each row summing to 1, with hot experts at several times the mean."""
    weights = np.random.default_rng(0).lognormal(0, 0.6, (layers, experts))
    return weights / weights.sum(axis=1, keepdims=True)


def table(title, *headings):
    print(f"\n{title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


@contextmanager
def collector(**settings):
    """Runs `moescope serve` on an empty folder, points this process at it, and yields its URL."""
    with tempfile.TemporaryDirectory() as data:
        for name in [name for name in os.environ if name.startswith("MOESCOPE_")]:
            del os.environ[name]
        os.environ.update(settings, MOESCOPE_DATA=data)
        with subprocess.Popen(
            [*MOESCOPE, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                os.environ["MOESCOPE_URL"] = url = re.search(r"http://\S+", process.stdout.readline())[0]
                yield url
            finally:
                process.terminate()
                process.communicate()


def routing(layers, experts, top_k, tokens, device="cpu"):
    """Skewed ids and their gate weights, each a list of `[tokens, top_k]`."""
    import torch  # which the collector's benchmark does without

    torch.manual_seed(0)
    shares = torch.from_numpy(skewed_shares(layers, experts)).float()
    ids = [torch.multinomial(share.expand(tokens, -1), top_k).to(device) for share in shares]
    return ids, [torch.rand(tokens, top_k, device=device).softmax(-1) for _ in ids]
