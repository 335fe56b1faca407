"""Turns the readings of cumulative counters into what each one added."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray


def increments(
    series: NDArray[np.uint64],
    time_ns: NDArray[np.int64],
    values: NDArray[np.float64],
    earlier: Mapping[int, float],
) -> NDArray[np.float64]:
    """All are `[readings]`, in any order. `earlier` has what a series read before these, if not 0."""
    order = np.lexsort((time_ns, series))
    series, values = series[order], values[order]
    before = np.roll(values, 1)
    firsts = np.unique(series, return_index=True)[1]
    before[firsts] = [earlier.get(each, 0) for each in series[firsts].tolist()]
    added = np.empty_like(values)
    added[order] = np.where(values < before, values, values - before)  # one that falls has started again
    return added
