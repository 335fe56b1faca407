"""Whose tokens the rows of a batch are, read from what vLLM keeps on the host."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any, NamedTuple

from moescope_hooks.counting.buckets import NOT_TRAFFIC


class Rows(NamedTuple):
    """One request's consecutive rows."""

    tokens: int
    phase: str
    request_id: str
    blanks: int = 0  # the last of `tokens`: made-up drafts that let a prompt's last token join a decode batch


def is_a(instance: object, *class_names: str) -> bool:
    """By name, because the classes move between versions and some are costly to import."""
    return any(base.__name__ in class_names for base in type(instance).__mro__)


def from_input_batch(batch: Any, adaptive_verification: bool) -> list[Rows]:
    """For vLLM's current model runner."""
    starts = batch.query_start_loc_np.tolist()
    drafts = repeat(0) if batch.num_draft_tokens_per_req is None else batch.num_draft_tokens_per_req.tolist()
    requests = zip(batch.req_ids, pairwise(starts), batch.is_prefilling_np.tolist(), drafts, strict=False)
    rows = []
    for name, (start, end), prefilling, drafted in requests:
        if drafted and adaptive_verification:  # only the GPU knows how such requests share their rows
            rows.append(Rows(end - start, "decode", ""))
        else:
            rows.append(_request(name, end - start, prefilling, drafted))
    return rows


def from_older_runner(batch: Any, scheduled: Any) -> list[Rows]:
    """For the model runner that vLLM 0.30 falls back to."""
    requests = len(batch.req_ids)
    in_prompt = batch.num_computed_tokens_cpu[:requests] < batch.num_prompt_tokens[:requests]
    rows = []
    for name, prefilling in zip(batch.req_ids, in_prompt.tolist(), strict=True):
        tokens = scheduled.num_scheduled_tokens[name]
        drafted = len(scheduled.scheduled_spec_decode_tokens.get(name, ()))
        # A preempted request prefills its own earlier output too.
        rows.append(_request(name, tokens, prefilling or tokens - drafted > 1, drafted))
    return rows


def following_target(target: list[Rows], tokens: int) -> list[Rows]:
    """A draft pass over the target's batch, to which each request may have added the same number of rows."""
    added, uneven = divmod(tokens - sum(request.tokens for request in target), len(target))
    if added < 0 or uneven:  # rejected tokens were taken out
        return [Rows(tokens, "", "")]
    return [request._replace(tokens=request.tokens + added) for request in target]


def drafting(target: list[Rows], tokens: int) -> list[Rows]:
    """A draft pass in which every request has the same number of rows."""
    each, uneven = divmod(tokens, len(target))
    if uneven:
        return [Rows(tokens, "decode", "")]
    return [Rows(each, "decode", request.request_id) for request in target]


def by_phase(batch: list[Rows]) -> Iterator[tuple[int, str, str]]:
    """As an EngineTap takes them."""
    for tokens, phase, request_id, blanks in batch:
        yield tokens - blanks, phase, request_id
        if blanks:
            yield blanks, NOT_TRAFFIC, ""


def _request(name: str, tokens: int, prefilling: bool, drafted: int) -> Rows:
    return Rows(tokens, "prefill", name, drafted) if prefilling else Rows(tokens, "decode", name)
