"""Which of the rows that a MoE layer sees are this rank's to count, so that each token counts once."""

from typing import NamedTuple

from sglang.srt.layers.dp_attention import dp_slot_in, get_dp_global_num_tokens
from sglang.srt.layers.moe.utils import is_moe_input_scattered_across_dp_ranks
from sglang.srt.model_executor.forward_context import get_forward_context, has_forward_context
from sglang.srt.runtime_context import get_parallel
from torch.compiler import is_dynamo_compiling


class Share(NamedTuple):
    start: int  # among the layer's rows
    rows: int
    first_token: int  # of this DP rank's batch


class Layout:
    """Each attention-DP rank has a batch of its own, which all its attention-TP ranks know.

    With an all-to-all backend, those split the padded batch evenly: it is *scattered*. Otherwise every rank
    routes the padded batches of all DP ranks, end to end, and the first attention-TP rank counts its own.
    """

    def __init__(self) -> None:
        """Call it in the model's scope, since a draft may be laid out unlike its target."""
        parallel = get_parallel()
        self.batch_tokens = 0  # the real ones of the pass under way
        self.is_scattered: bool = is_moe_input_scattered_across_dp_ranks()
        self.is_mirror: bool = not self.is_scattered and parallel.attn_tp_rank > 0
        self.parts: int = parallel.attn_tp_size if self.is_scattered else 1
        self._part: int = parallel.attn_tp_rank if self.is_scattered else 0
        self._is_gathered: bool = not self.is_scattered and parallel.attn_dp_size > 1

    def share(self, rows: int) -> Share:
        """In a capture the sizes are those of every replay, as SGLang pads each DP rank to the graph's."""
        start, first_token = 0, self._part * rows
        if self._is_gathered:
            sizes = get_dp_global_num_tokens()
            if sum(sizes) != rows:
                raise ValueError(f"a layer routed {rows} rows, but the DP ranks have {sizes}")
            slot = dp_slot_in(sizes)
            start, rows = sum(sizes[:slot]), sizes[slot]
        half = get_forward_context().tbo_parent_token_range if has_forward_context() else None
        if half is not None:  # two-batch overlap pads each half, and that padding is not the other's tokens
            begin, end = half
            return Share(start, max(0, min(rows, end - begin - first_token)), begin + first_token)
        if not is_dynamo_compiling() and rows * self.parts < self.batch_tokens:
            raise ValueError(f"a layer routed only {rows} rows of a batch of {self.batch_tokens} tokens")
        return Share(start, rows, first_token)
