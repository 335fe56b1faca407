"""Opens JSON: an object of named arrays, as SGLang's `logical_count` files are, or a bare array."""

import json
from functools import partial
from typing import IO, Any

import numpy as np

from moescope_collector.errors import UserError
from moescope_collector.files.arrays import UNNAMED
from moescope_collector.files.arrays.named import Arrays
from moescope_collector.files.checks import MAX_CELLS, Array, quoted

MAX_JSON_BYTES = 2**28  # as Python objects, it takes about ten times its size
MAX_DEPTH = 4


def json_arrays(file: IO[bytes], size: int) -> Arrays:
    if size > MAX_JSON_BYTES:
        raise UserError(f"JSON may have up to {MAX_JSON_BYTES:,} bytes. Save it as .npz.")
    try:
        content = json.load(file, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cause = "it is cut short" if error.pos >= len(error.doc.rstrip()) else "it is not valid JSON"
        raise UserError(f"{cause}: {error.msg} at line {error.lineno}, column {error.colno}.") from None
    except UnicodeError:
        raise UserError("it is not UTF-8, as JSON must be.") from None
    except (ValueError, RecursionError):
        raise UserError("it is nested too deeply, or holds a number with thousands of digits.") from None
    named = content if isinstance(content, dict) else {UNNAMED: content}
    return Arrays({name: partial(from_lists, name, value) for name, value in named.items()})


def from_lists(name: str, value: Any) -> Array:
    """NumPy would take true for 1, and does not say where an array is ragged."""
    shape: list[int] = []
    first = value
    while isinstance(first, list | tuple) and len(shape) < MAX_DEPTH:
        shape.append(len(first))
        first = first[0] if first else 0
    if np.prod(shape, dtype=np.float64) > MAX_CELLS:
        raise UserError(f"{name} has shape {shape}, and the limit is {MAX_CELLS:,} values.")
    is_text = isinstance(first, str) and len(shape) < 2
    _check_lists(name, value, shape, {str} if is_text else {int, float})
    try:
        # No date or label is this long, and one long string would set the size of all.
        return np.array(value, "U64" if is_text and shape else str if is_text else np.float64)
    except OverflowError:
        raise UserError(f"{name} holds a number that is too large.") from None


def _check_lists(place: str, value: Any, shape: list[int], types: set[type]) -> None:
    if not shape:
        if type(value) not in types:
            shown = f"a {type(value).__name__}" if isinstance(value, list | tuple | dict) else quoted(value)
            raise UserError(f"{place} must be a number, not {'null' if value is None else shown}.")
    elif not isinstance(value, list | tuple) or len(value) != shape[0]:
        has = f"has {len(value):,} values" if isinstance(value, list | tuple) else "is no list"
        raise UserError(f"the array is ragged: {place} {has}, where the first has {shape[0]:,}.")
    elif len(shape) > 1 or not set(map(type, value)) <= types:
        for index, inner in enumerate(value):
            _check_lists(f"{place}[{index}]", inner, shape[1:], types)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise UserError(f"it holds {quoted(name)} twice.")
        named[name] = value
    return named
