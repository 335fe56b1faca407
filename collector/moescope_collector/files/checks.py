"""How large a file may be, and the checks that every format shares."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import FIRST_DATE_S
from moescope_collector.errors import UserError
from moescope_schema import limits
from moescope_schema.imports import LAST_SECOND

MAX_BYTES = 4 * 2**30  # of a file, and of what it unpacks to
MAX_CELLS = 2**27  # windows x layers x experts: a day of DeepSeek-V3 at 10 seconds
MAX_EXPANSION = 100
ANY_EXPANSION_BYTES = 2**29  # up to this, a file may be packed as tightly as it likes
MAX_UNSTATED_EXPERTS = 4096  # a higher index is more likely a mistake than a model
AXES = ("window", "layer", "expert")

Array = NDArray[Any]
Place = Callable[[int], str]  # names a value by its flat index, as "counts at layer 3, expert 5"


def quoted(value: object) -> str:
    """Short, and with no control characters, since it comes from the file."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def place_in(name: str, shape: tuple[int, ...], axes: tuple[str, ...] = AXES) -> Place:
    def place(index: int) -> str:
        steps = zip(axes[-len(shape) :], np.unravel_index(index, shape), strict=False)
        return f"{name} at {', '.join(f'{axis} {at}' for axis, at in steps)}" if shape else name

    return place


def check_expansion(unpacked_bytes: int, file_bytes: int) -> None:
    limit = min(MAX_BYTES, max(ANY_EXPANSION_BYTES, MAX_EXPANSION * file_bytes))
    if unpacked_bytes > limit:
        raise UserError(
            f"its {file_bytes:,} bytes would unpack to {unpacked_bytes:,}, past the limit of {limit:,}."
        )


def check_shape(spans: int, layers: int, experts: int) -> None:
    for what, size, limit in (
        ("layers", layers, limits.MAX_LAYERS),
        ("experts per layer", experts, limits.MAX_EXPERTS),
        ("layers x experts", layers * experts, limits.MAX_CELLS),
        ("windows x layers x experts", spans * layers * experts, MAX_CELLS),
    ):
        if size > limit:
            raise UserError(f"it has {size:,} {what}, and the limit is {limit:,}.")


def check_numbers(
    values: Array,
    place: Place,
    *,
    low: float = 0,
    high: float = limits.MAX_COUNT,
    whole: bool = False,
    may_be_unknown: bool = False,
) -> None:
    """Raises UserError for the first that is out of line. NaN is unknown."""
    is_float = values.dtype.kind == "f"
    if not values.size or (
        low <= float(values.min()) <= float(values.max()) <= high and not (whole and is_float)
    ):
        return
    with np.errstate(invalid="ignore", over="ignore"):  # float16 cannot hold the bounds
        is_bad = ~((values >= low) & (values <= high) & np.isfinite(values))
        if whole and is_float:
            is_bad |= values != np.floor(values)
    if may_be_unknown:
        is_bad &= ~np.isnan(values)
    if not is_bad.any():
        return
    value = float(values.flat[index := int(is_bad.argmax())])
    if not np.isfinite(value):
        cause = "is not a finite number"
    elif value < low:
        cause = "is negative" if low == 0 else f"is below {low:,}"
    else:
        cause = f"is above {high:,}" if value > high else "is not a whole number"
    raise UserError(f"{place(index)} {cause}: {value:.15g}.")


def unix_seconds(times: Array, place: Place) -> NDArray[np.float64]:
    """From seconds, or milli-, micro- or nanoseconds: no two of them overlap for the years 2001 to 2106."""
    check_numbers(times, place, high=LAST_SECOND * 10**9)
    seconds = times.astype(np.float64)
    lowest = seconds.min(initial=np.inf)
    seconds /= next((unit for unit in (10**9, 10**6, 10**3) if lowest >= FIRST_DATE_S * unit), 1)
    check_numbers(seconds, place, high=LAST_SECOND)
    return seconds


def checked_label(name: str, label: str) -> str:
    try:
        limits.check_label(name, label[: limits.MAX_LABEL_LENGTH + 1])
    except ValueError:
        raise UserError(
            f"{name} must be printable text of at most {limits.MAX_LABEL_LENGTH} characters, "
            f"not {quoted(label)}."
        ) from None
    return label


def experts_from_ids(ids: Array, place: Place) -> int:
    """For a file that does not say how many there are."""
    if (highest := int(ids.max())) >= MAX_UNSTATED_EXPERTS:
        raise UserError(
            f"{place(int(ids.argmax()))} is {highest:,}. If a layer has that many experts, "
            "say so with --experts."
        )
    return highest + 1


def assumed_experts(experts: int | str) -> str:
    return f"Going by the highest id, a layer has {experts} experts. If it has more, give --experts."
