"""Numbers as people spell them: 1234.5, 1,234.5, 1.234,5 or 1 234,5.

A spelling is known by its decimal mark. Where a column fits both, as 1.234 does, the other columns decide.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moescope_collector.errors import UserError
from moescope_collector.files.checks import quoted
from moescope_collector.files.rows.table import FRACTIONS, WHOLE_NUMBERS, Table

Numbers = NDArray[np.float64]

UNKNOWN = pa.array(["", "\\n", "null", "none", "nan", "na", "n/a", "#n/a", "-", "ᴺᵁᴸᴸ"])
SPACES = "[ '\u2019\u00a0\u202f\u2009]"  # between thousands, whatever the decimal mark
MARKS = {".": ",", ",": "."}  # each decimal mark, and the mark between thousands that goes with it
COULD_BE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
SAMPLE = 1000  # values


def read_numbers(table: Table) -> dict[str, Numbers]:
    """Each numeric column that the table has. NaN stands for an empty cell."""
    numbers, readings, evidence = {}, {}, set()
    for name in (name for name in (*WHOLE_NUMBERS, *FRACTIONS) if name in table.columns):
        column = table.columns[name]
        if not is_text(column):
            numbers[name] = _typed(name, column)
        elif plain := _plain(column):
            numbers[name], marks = plain
            evidence |= marks
        else:
            readings[name] = _readings(table, name)
            evidence |= set(readings[name]) if len(readings[name]) == 1 else set()
    for name, options in readings.items():
        numbers[name] = _chosen(table, name, options, evidence)
    return numbers


def is_text(column: pa.Array) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.string_view())


def distinct_text(name: str, column: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    """Its different values, trimmed, and which one each row has. A missing one is empty."""
    try:
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        values = pa.concat_arrays([encoded.dictionary.cast(pa.string()), pa.array([""])])
    except pa.ArrowException:
        raise UserError(f"{name} must be text in UTF-8.") from None
    codes = encoded.indices.cast(pa.int32()).fill_null(len(values) - 1).to_numpy()
    is_used = np.bincount(codes, minlength=len(values)) > 0
    if not is_used[:-1].all():
        codes = (is_used.cumsum(dtype=np.int32) - 1)[codes]
    return pc.utf8_trim_whitespace(values.filter(is_used).fill_null("")), codes


def _typed(name: str, column: pa.Array) -> Numbers:
    if name in WHOLE_NUMBERS and pa.types.is_integer(column.type):  # they stay so, unless one is missing
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if not pa.types.is_boolean(column.type):
        with suppress(pa.ArrowException):
            return _floats(column)
    raise UserError(f"{name} must hold numbers, not {quoted(column.type)}.")


def _plain(column: pa.Array) -> tuple[Numbers, set[str]] | None:
    """The quick way, for numbers with nothing between their thousands. Also their decimal mark, if any."""
    is_coded = pa.types.is_dictionary(column.type)
    if (text := column.dictionary if is_coded else column).type not in (pa.string(), pa.large_string()):
        return None
    found = {mark: pc.indices_nonzero(pc.match_substring(text, mark))[:SAMPLE] for mark in MARKS}
    marked = {mark: text.take(rows) for mark, rows in found.items() if len(rows)}
    if len(marked) > 1 or any(all_match(cells, COULD_BE_THOUSANDS) for cells in marked.values()):
        return None
    try:
        values = (pc.replace_substring(text, ",", ".") if "," in marked else text).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return _floats(values.take(column.indices) if is_coded else values), set(marked)


def all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def _readings(table: Table, name: str) -> dict[str, Numbers]:
    """The column by each decimal mark that fits all of it."""
    text, codes = distinct_text(name, table.columns[name])
    text = pc.replace_substring(pc.utf8_lower(text), "\u2212", "-")
    text = pc.if_else(pc.is_in(text, UNKNOWN), None, text)
    readings, first_misfits = {}, []
    for mark, thousands in MARKS.items():
        grouping = f"(?:[{thousands}]|{SPACES})"
        digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{2,3}})*{grouping}\d{{3}})"
        pattern = (
            rf"^[+-]?(?:(?:{digits}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?(?:{SPACES}?%)?|inf|infinity)$"
        )
        misfits = ~np.asarray(pc.match_substring_regex(text, pattern).fill_null(True))[codes]
        if misfits.any():
            first_misfits.append(int(misfits.argmax()))
            continue
        plain = pc.replace_substring(pc.replace_substring_regex(text, f"{grouping}|%", ""), mark, ".")
        scale = np.where(np.asarray(pc.ends_with(text, "%").fill_null(False)), 100, 1)
        readings[mark] = (_floats(plain) / scale)[codes]
    if not readings:
        row = max(first_misfits)
        raise UserError(
            f"{table.place(name)(row)} is not a number, or is spelt unlike those above it: "
            f"{quoted(table.columns[name][row])}."
        )
    return readings


def _chosen(table: Table, name: str, options: dict[str, Numbers], evidence: set[str]) -> Numbers:
    if len(options) == 1:
        return next(iter(options.values()))
    differs = (options["."] != options[","]) & ~np.isnan(options["."])
    if not differs.any():
        return options["."]
    if len(evidence) == 1:
        return options[min(evidence)]
    row = int(differs.argmax())
    # A comma between cells all but rules out a decimal comma.
    if table.has_comma_separators and (name in WHOLE_NUMBERS or "." in str(table.columns[name][row])):
        return options["."]
    whole = [values for values in options.values() if not (values[differs] % 1).any()]
    if name in WHOLE_NUMBERS and len(whole) == 1:
        return whole[0]
    low, high = sorted(values[row] for values in options.values())
    raise UserError(
        f"{table.place(name)(row)} is {quoted(table.columns[name][row])}, "
        f"which could be {low:g} or {high:g}. "
        "Save it without thousands separators, or with another number of decimals."
    )


def _floats(column: pa.Array) -> Numbers:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
