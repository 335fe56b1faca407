"""Granite generating from a padded batch, with and without hooks."""

import statistics
from contextlib import nullcontext
from time import perf_counter

from harness import collector, row, table
from moescope_hooks import instrument
from moescope_hooks.adapters.transformers.patches import Patches
from moescope_hooks.demo.models import load

ROUNDS, NEW_TOKENS = 15, 16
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


def tokens_per_second(hooked):
    with instrument(model.hf_model) if hooked else nullcontext():
        started = perf_counter()
        model.hf_model.generate(
            **batch, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False
        ).cpu()
        return len(PROMPTS) * NEW_TOKENS / (perf_counter() - started)


def timed(function):
    def run(*arguments):
        started = perf_counter()
        result = function(*arguments)
        in_hooks[0] += perf_counter() - started
        return result

    return run


def timed_without_the_model(wrapper):
    def run(call, *arguments):
        def untimed_call(*args, **kwargs):
            started = perf_counter()
            output = call(*args, **kwargs)
            in_hooks[0] -= perf_counter() - started
            return output

        started = perf_counter()
        output = wrapper(untimed_call, *arguments)
        in_hooks[0] += perf_counter() - started
        return output

    return run


def share_inside_the_hooks():
    """Timing the hooks themselves resolves a cost that run-to-run noise hides. It adds a little to it."""
    wrap, hook, listen = Patches.wrap, Patches.hook, Patches.listen
    Patches.wrap = lambda self, module, method, each: wrap(
        self, module, method, timed_without_the_model(each)
    )
    Patches.hook = lambda self, module, before, after: hook(self, module, timed(before), timed(after))
    Patches.listen = lambda self, module, method, listener: listen(self, module, method, timed(listener))
    shares = []
    for _ in range(5):
        in_hooks[0] = 0.0
        seconds = len(PROMPTS) * NEW_TOKENS / tokens_per_second(hooked=True)
        shares.append(in_hooks[0] / seconds)
    return statistics.median(shares)


with collector():
    tokens_per_second(hooked=True)
    plain, hooked = [], []
    for turn in range(ROUNDS):  # each goes first in every other round, since that alone changes the time
        for is_hooked in (False, True) if turn % 2 else (True, False):
            (hooked if is_hooked else plain).append(tokens_per_second(is_hooked))
    share = share_inside_the_hooks()

low, middle, high = statistics.quantiles(
    [1 - after / before for before, after in zip(plain, hooked, strict=True)]
)
table(
    f"Granite on {model.hf_model.device}, {NEW_TOKENS} new tokens for {len(PROMPTS)} prompts",
    *("Tokens/s without hooks", "With hooks", "Lost (quartiles)", "Time inside the hooks"),
)
row(
    f"{statistics.median(plain):.2f}",
    f"{statistics.median(hooked):.2f}",
    f"{middle:.2%} ({low:.2%} to {high:.2%})",
    f"{share:.2%}",
)
