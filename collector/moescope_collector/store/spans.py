"""Spans of time, as rollups name them."""

from collections.abc import Iterable, Iterator
from typing import Any

from moescope_collector.store.database import chunks

MOST_MODELS, MOST_STARTS = 50, 2048  # in one statement: a server takes a parameter of up to 128 KiB

Span = tuple[str, int]  # a model, and a second in it


def aligned(spans: Iterable[Span], span_s: int) -> set[Span]:
    return {(model, second - second % span_s) for model, second in spans}


def statements(spans: Iterable[Span]) -> Iterator[dict[str, Any]]:
    """Each statement's `models` and `starts`. It takes each model at each start, which does no harm."""
    models: dict[int, list[str]] = {}
    for model, start in spans:
        models.setdefault(start, []).append(model)
    for starts in chunks(sorted(models), MOST_STARTS):
        names = sorted({model for start in starts for model in models[start]})
        for some in chunks(names, MOST_MODELS):
            yield {"models": some, "starts": starts}


def runs(spans: Iterable[Span], span_s: int) -> list[dict[str, Any]]:
    """The `model`, `since` and `until` (its last second) of each unbroken run of spans."""
    found: list[dict[str, Any]] = []
    for model, start in sorted(spans):
        if not found or (found[-1]["model"], found[-1]["until"] + 1) != (model, start):
            found.append({"model": model, "since": start})
        found[-1]["until"] = start + span_s - 1
    return found
