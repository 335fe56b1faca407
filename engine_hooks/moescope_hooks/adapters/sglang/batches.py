"""Whose tokens a forward pass runs."""

from collections.abc import Callable
from typing import Any

from sglang.srt.constants import HEALTH_CHECK_RID_PREFIX
from sglang.srt.disaggregation.mode import FAKE_BOOTSTRAP_HOST
from sglang.srt.model_executor.runner_utils.capture_mode import get_is_capture_mode

from moescope_hooks.counting.buckets import NOT_TRAFFIC

WARM_UP_PREFIX = "moescope-warm-up-"

_scheduled: Any = None  # the ScheduleBatch that the scheduler's one thread is running


def run_batch(original: Callable[..., Any], scheduler: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    global _scheduled
    _scheduled = batch
    try:
        return original(scheduler, batch, *args, **kwargs)
    finally:
        _scheduled = None


def rows_of(batch: Any, *, is_draft: bool) -> list[tuple[int, str, str]]:
    """The tokens, phase and id of each request of a ForwardBatch that is not padded yet."""
    mode = batch.forward_mode
    # SGLang makes up requests to size its memory and chunks, but does not schedule them.
    if _scheduled is None or mode.is_idle() or get_is_capture_mode():
        return []
    ids = batch.rids or [request.rid for request in _scheduled.reqs]
    if mode.is_extend_without_speculative():
        # A mixed batch holds decodes, and so does a DP rank's "extend" that only follows its peers' shape.
        decoding = {request.rid for request in _scheduled.decoding_reqs or ()}
        extend = "" if mode.is_dllm_extend() else "prefill"
        lengths, phases = batch.extend_seq_lens_cpu, ["decode" if rid in decoding else extend for rid in ids]
    else:
        lengths = _decode_lengths(batch, len(ids), is_draft)
        ids = ids + [""] * (len(lengths) - len(ids))  # beam search adds rows after the requests' own
        phases = ["decode"] * len(ids)
    made_up = {request.rid for request in _scheduled.reqs if _is_made_up(request)}
    return [
        (tokens, NOT_TRAFFIC if rid in made_up else phase, rid)
        for tokens, phase, rid in zip(lengths, phases, ids, strict=True)
    ]


def _decode_lengths(batch: Any, requests: int, is_draft: bool) -> list[int]:
    if batch.forward_mode.is_decode():
        return [batch.spec_info.num_tokens_per_req] * requests if is_draft else [1] * int(batch.batch_size)
    if (ragged := batch.ragged_verify_layout) is not None:
        if ragged.verify_lens_cpu is None:
            raise ValueError("ragged verification keeps each request's length on the GPU, out of sight")
        return list(ragged.verify_lens_cpu)
    width, spare = divmod(len(batch.input_ids), requests)
    if spare:
        raise ValueError(f"a speculative batch has {len(batch.input_ids)} tokens for {requests} requests")
    return [width] * requests


def _is_made_up(request: Any) -> bool:
    """Health checks and warm-ups. Those of a disaggregated server name a peer that does not exist."""
    is_marked: bool = request.rid.startswith((HEALTH_CHECK_RID_PREFIX, WARM_UP_PREFIX))
    return is_marked or request.bootstrap_host == FAKE_BOOTSTRAP_HOST
