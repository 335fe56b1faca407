"""Granite generating from a padded batch, with and without hooks."""

import statistics
from contextlib import nullcontext
from time import perf_counter

from benchmarks.common.markdown import progress, row, table
from benchmarks.common.services import collector_for_hooks
from moescope_hooks import instrument
from moescope_hooks.adapters.transformers.patches import Patches

ROUNDS, NEW_TOKENS = 15, 16
PROMPTS = [
    "The history of the bicycle begins",
    "def fibonacci(n):",
    "Explain tides to a child, in a few words.",
]

in_hooks = [0.0]


def tokens_per_second(model, batch, hooked):
    with instrument(model) if hooked else nullcontext():
        started = perf_counter()
        model.generate(**batch, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False).cpu()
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


def share_inside_the_hooks(model, batch):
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
        seconds = len(PROMPTS) * NEW_TOKENS / tokens_per_second(model, batch, hooked=True)
        shares.append(in_hooks[0] / seconds)
    return statistics.median(shares)


def measure(_):
    from moescope_hooks.demo.models import load  # the other parts do without transformers

    granite = load("ibm-granite/granite-3.1-1b-a400m-instruct", progress)
    model = granite.hf_model
    batch = granite.tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt").to(
        model.device
    )
    with collector_for_hooks():
        tokens_per_second(model, batch, hooked=True)
        plain, hooked = [], []
        for turn in range(ROUNDS):  # each goes first in every other round, since that alone changes the time
            for is_hooked in (False, True) if turn % 2 else (True, False):
                (hooked if is_hooked else plain).append(tokens_per_second(model, batch, is_hooked))
        share = share_inside_the_hooks(model, batch)
    losses = [1 - after / before for before, after in zip(plain, hooked, strict=True)]
    low, middle, high = statistics.quantiles(losses)
    table(
        f"Granite on {model.device}, {NEW_TOKENS} new tokens for {len(PROMPTS)} prompts",
        *("Tokens/s without hooks", "With hooks", "Lost (quartiles)", "Time inside the hooks"),
    )
    rates = (f"{statistics.median(each):.2f}" for each in (plain, hooked))
    row(*rates, f"{middle:.2%} ({low:.2%} to {high:.2%})", f"{share:.2%}")
