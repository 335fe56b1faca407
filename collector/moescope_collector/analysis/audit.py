"""What a window's own figures say about its routers, and about how they were captured."""

import numpy as np
from numpy.typing import NDArray

from moescope_schema.window import Counts, Scores


def is_capture_broken(tokens: Counts, repeated_ids: Counts, top_k: int, experts: int) -> NDArray[np.bool_]:
    """`[layers]`. A top-k router never picks an expert twice, but a buffer that nothing wrote to does.

    Routers that hash or draw their picks repeat some by chance, so twice that much is allowed.
    """
    allowed_share = min(0.5, 0.01 + top_k / experts)
    return (top_k > 1) & (repeated_ids > allowed_share * (top_k - 1) * tokens)


def aux_loss(demand: Counts, probabilities: Scores) -> NDArray[np.float64]:
    """Switch's balance loss, `[layers]` from `[layers, experts]`. 1 is even, and NaN is unknown."""
    with np.errstate(invalid="ignore"):
        shares = demand / demand.sum(axis=1, keepdims=True)
    loss: NDArray[np.float64] = demand.shape[1] * (shares * probabilities).sum(axis=1)
    return loss
