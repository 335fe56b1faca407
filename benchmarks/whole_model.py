"""Granite generating from a padded batch, with and without hooks."""

import statistics
import time
from contextlib import nullcontext

from harness import collector, row, table
from moescope_hooks import instrument
from moescope_hooks.adapters.transformers.patches import _Hook
from moescope_hooks.demo.models import load

ROUNDS = 15
PROMPTS = [
    "The history of the bicycle begins",
    "def fibonacci(n):",
    "Explain tides to a child, in a few words.",
]

model = load("ibm-granite/granite-3.1-1b-a400m-instruct", print)
batch = model.tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt").to(
    model.hf_model.device
)
in_hooks = [0.0]


def generate(hooked):
    with instrument(model.hf_model) if hooked else nullcontext():
        started = time.perf_counter()
        model.hf_model.generate(**batch, min_new_tokens=16, max_new_tokens=16, do_sample=False).cpu()
        return time.perf_counter() - started


def timed_hook(*arguments, call=_Hook.__call__):
    """Timing the hooks themselves resolves a cost that run-to-run noise hides."""
    started = time.perf_counter()
    call(*arguments)
    in_hooks[0] += time.perf_counter() - started


_Hook.__call__ = timed_hook
with collector():
    generate(hooked=False)
    pairs = [(generate(hooked=False), generate(hooked=True)) for _ in range(ROUNDS)]

low, middle, high = statistics.quantiles([hooked / plain for plain, hooked in pairs])
plain, hooked = zip(*pairs, strict=True)
table(
    f"Granite on {model.hf_model.device}, 16 new tokens for {len(PROMPTS)} prompts",
    *("Without hooks, s", "With hooks, s", "Ratio (quartiles)", "Time inside the hooks"),
)
row(
    f"{statistics.median(plain):.3f}",
    f"{statistics.median(hooked):.3f}",
    f"{middle:.3f} ({low:.3f} to {high:.3f})",
    f"{in_hooks[0] / sum(hooked):.2%}",
)
