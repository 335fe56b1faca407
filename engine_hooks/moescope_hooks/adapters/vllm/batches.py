"""Whose tokens the rows of a batch are, read from what vLLM keeps on the host."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moescope_hooks.counting.buckets import NOT_TRAFFIC


class Rows(NamedTuple):
    """Each request's consecutive rows. As columns, since vLLM waits for this before every step."""

    tokens: Sequence[int]
    phases: Sequence[str]
    ids: Sequence[str]
    # The last of `tokens`: made-up drafts that let a prompt's last token join a decode batch. Empty for none.
    blanks: Sequence[int] = ()

    def by_phase(self) -> Iterator[tuple[int, str, str]]:
        """As an EngineTap takes them."""
        if not any(self.blanks):
            return zip(self.tokens, self.phases, self.ids, strict=True)
        return (
            part
            for tokens, phase, request_id, blanks in zip(*self, strict=True)
            for part in ((tokens - blanks, phase, request_id), (blanks, NOT_TRAFFIC, ""))
        )


NO_ROWS = Rows((), (), ())


def from_input_batch(batch: Any, adaptive_verification: bool) -> Rows:
    """For vLLM's current model runner."""
    ids, requests = list(batch.req_ids), len(batch.req_ids)
    starts, prefilling = batch.query_start_loc_np[: requests + 1], batch.is_prefilling_np[:requests]
    drafts = None if batch.num_draft_tokens_per_req is None else batch.num_draft_tokens_per_req[:requests]
    if drafts is not None and adaptive_verification:  # only the GPU knows how such requests share their rows
        ids = ["" if drafted else name for name, drafted in zip(ids, drafts.tolist(), strict=True)]
        prefilling = prefilling & (drafts == 0)
    return _rows(starts[1:] - starts[:-1], prefilling, ids, drafts)


def from_older_runner(batch: Any, scheduled: Any) -> Rows:
    """For the model runner that vLLM 0.30 falls back to."""
    ids = list(batch.req_ids)
    tokens = np.array([scheduled.num_scheduled_tokens[name] for name in ids])
    drafts = np.array([len(scheduled.scheduled_spec_decode_tokens.get(name, ())) for name in ids])
    in_prompt = batch.num_computed_tokens_cpu[: len(ids)] < batch.num_prompt_tokens[: len(ids)]
    # A preempted request prefills its own earlier output too.
    return _rows(tokens, in_prompt | (tokens - drafts > 1), ids, drafts)


def following_target(target: Rows, tokens: int) -> Rows:
    """A draft pass over the target's batch, to which each request may have added the same number of rows."""
    added, uneven = divmod(tokens - sum(target.tokens), len(target.tokens))
    if added < 0 or uneven:  # rejected tokens were taken out
        return Rows([tokens], [""], [""])
    return target._replace(tokens=[each + added for each in target.tokens])


def drafting(target: Rows, tokens: int) -> Rows:
    """A draft pass in which every request has the same number of rows."""
    each, uneven = divmod(tokens, requests := len(target.tokens))
    if uneven:
        return Rows([tokens], ["decode"], [""])
    return Rows([each] * requests, ["decode"] * requests, target.ids)


def _rows(
    tokens: NDArray[Any], prefilling: NDArray[Any], ids: list[str], drafts: NDArray[Any] | None
) -> Rows:
    """Each array is `[requests]`."""
    phases = ["prefill" if each else "decode" for each in prefilling.tolist()]
    return Rows(tokens.tolist(), phases, ids, () if drafts is None else (drafts * prefilling).tolist())
