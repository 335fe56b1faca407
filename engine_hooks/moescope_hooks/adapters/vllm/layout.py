"""Which rows of the batch a MoE layer is given on this rank, and where they are among those it routes."""

from typing import Any, NamedTuple

from vllm.distributed import get_tensor_model_parallel_rank
from vllm.forward_context import get_forward_context
from vllm.v1.worker.ubatching import dbo_current_ubatch_id, dbo_enabled


class Share(NamedTuple):
    """The rows that this rank counts."""

    first_token: int  # the place of the first in the batch
    tokens: int
    given: int  # more than `tokens` if rows were added to make shards equal


class Layout:
    def __init__(self, moe_config: Any) -> None:
        self.shards: int = moe_config.sp_size
        self._shard: int = get_tensor_model_parallel_rank() if self.shards > 1 else 0
        self._dp_rank: int = moe_config.dp_rank
        self._micro_batch_sizes: dict[int, int] = {}

    def share(self, given: int) -> Share:
        first = self._shard * given
        if not dbo_enabled():
            return Share(first, given, given)
        start, size = self._micro_batch()
        # Rows past the end of this micro-batch would pass for the first tokens of the next.
        return Share(start + first, max(0, min(given, size - first)), given)

    def own_rows(self, share: Share, routed: int) -> slice:
        """Some kernels gather the rows of every data-parallel rank and shard, in that order, then route."""
        if routed == share.given:
            return slice(share.tokens)
        metadata = get_forward_context().dp_metadata
        sizes = [share.given] * self.shards if metadata is None else metadata.local_sizes
        place = self._dp_rank * self.shards + self._shard
        if sum(sizes) != routed or sizes[place] != share.given:
            raise ValueError(
                f"a layer was given {share.given} rows and routed {routed}, in an unknown layout"
            )
        start = sum(sizes[:place])
        return slice(start, start + share.tokens)

    def _micro_batch(self) -> tuple[int, int]:
        """The first row and the size of this thread's micro-batch."""
        context, index = get_forward_context(), dbo_current_ubatch_id()
        if context.ubatch_slices is not None:
            rows = context.ubatch_slices[index].token_slice
            return rows.start, rows.stop - rows.start
        # vLLM 0.30 tells each only its own size. They reach a layer in order.
        sizes = self._micro_batch_sizes
        sizes[index] = int(context.dp_metadata.num_tokens_across_dp_cpu[self._dp_rank])
        return sum(sizes[earlier] for earlier in range(index)), sizes[index]
