"""What a window's own figures say about its routers, and about how they were captured."""

import numpy as np
from numpy.typing import NDArray

from moescope_schema.window import Counts, Scores


def is_capture_broken(tokens: Counts, repeated_ids: Counts, top_k: int) -> NDArray[np.bool_]:
    """`[layers]`. A top-k router never picks an expert twice, but a buffer that nothing wrote to does."""
    return (top_k > 1) & (2.0 * repeated_ids > (top_k - 1.0) * tokens)


def aux_loss(demand: Counts, probabilities: Scores) -> NDArray[np.float64]:
    """Switch's balance loss, `[layers]` from `[layers, experts]`. 1 is even, and NaN is unknown."""
    with np.errstate(invalid="ignore"):
        shares = demand / demand.sum(axis=1, keepdims=True)
    loss: NDArray[np.float64] = demand.shape[1] * (shares * probabilities).sum(axis=1)
    return loss
