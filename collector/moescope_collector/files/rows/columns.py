"""Checks the rows of a CSV or Parquet file, and turns them into a Trace."""

import numpy as np
import pyarrow as pa

from moescope_collector.errors import UserError
from moescope_collector.files import checks
from moescope_collector.files.checks import Array, check_numbers, quoted
from moescope_collector.files.rows.dates import read_times
from moescope_collector.files.rows.numbers import distinct_text, read_numbers
from moescope_collector.files.rows.table import LABELS, REQUIRED, SWITCHES, WHOLE_NUMBERS, Table
from moescope_collector.files.trace import Trace
from moescope_schema import limits
from moescope_schema.window import ROLES

RANGES = {
    "layer_idx": (0, limits.MAX_LAYER_ID),
    "expert_idx": (0, limits.MAX_EXPERTS - 1),
    "token_count": (0, limits.MAX_COUNT),
    "dropped_count": (0, limits.MAX_COUNT),
    "gpu_id": (0, limits.MAX_GPU_ID),
    "rank": (0, limits.MAX_GPU_ID - 1),
    "experts": (1, limits.MAX_EXPERTS),
    "gate_score": (-(2**24), 2**24),
    "latency_us": (0, 10**10),
}
KEYWORDS = ("prefill", "decode", *ROLES)
TRUE = {"true", "1", "yes", "t", "y", "wahr", "vrai", "verdadero"}
FALSE = {"false", "0", "no", "f", "n", "falsch", "faux", "falso", ""}


def from_columns(table: Table, experts: int | None, saved_s: float) -> Trace:
    if not len(table.columns["token_count"]):
        raise UserError("it has a header, but no rows.")
    columns = {name: _checked(table, name, values) for name, values in read_numbers(table).items()}
    if "timestamp" in table.columns:
        seconds = read_times(table.columns["timestamp"], table.place("timestamp"), saved_s)
        columns["time_ms"] = np.rint(seconds * 1000).astype(np.int64)
    columns |= {name: _switch(table, name) for name in SWITCHES if name in table.columns}
    labels = {name: [""] for name in LABELS}
    for name in (name for name in LABELS if name in table.columns):
        labels[name], columns[name] = _label(table, name)
    notes = _set_experts(table, columns, len(labels["model"]), experts)
    trace = Trace(columns, labels, notes=notes)
    if (is_broken := trace["capture_broken"]).any():
        note = (
            f"Left out {np.count_nonzero(is_broken):,} rows with capture_broken: their counts are not real."
        )
        trace = Trace(columns, labels, notes=(*notes, note)).where(is_broken == 0)
    if not trace["token_count"].any():
        broken = " or marked capture_broken" if is_broken.any() else ""
        raise UserError(f"token_count is all zero{broken}: no routing was recorded.")
    return trace


def _checked(table: Table, name: str, values: Array) -> Array:
    low, high = RANGES[name]
    place, is_whole = table.place(name), name in WHOLE_NUMBERS
    is_needed = name in (*REQUIRED, "experts")
    if is_needed and (is_missing := np.isnan(values)).any():
        raise UserError(f"{place(int(is_missing.argmax()))} is empty, or not a finite number.")
    if is_whole and not is_needed:
        values = np.where(np.isnan(values), 0, values)
    check_numbers(values, place, low=low, high=high, whole=is_whole, may_be_unknown=True)
    return values.astype(np.int32 if high < 2**31 else np.int64) if is_whole else values


def _switch(table: Table, name: str) -> Array:
    if pa.types.is_boolean((column := table.columns[name]).type):
        return np.asarray(column.fill_null(False))
    text, codes = distinct_text(name, column)
    words = [word.lower() for word in text.to_pylist()]
    if (is_other := np.array([word not in TRUE and word not in FALSE for word in words])[codes]).any():
        row = int(is_other.argmax())
        raise UserError(f"{table.place(name)(row)} must be true or false, not {quoted(column[row])}.")
    return np.asarray(np.array([word in TRUE for word in words])[codes])


def _label(table: Table, name: str) -> tuple[list[str], Array]:
    """Its different values, and which one each row has."""
    text, codes = distinct_text(name, table.columns[name])
    labels, new_codes = dict[str, int](), np.zeros(len(text), np.int32)
    for code, label in enumerate(text.to_pylist()):
        label = label.lower() if name in ("phase", "role") and label.lower() in KEYWORDS else label
        try:
            checks.checked_label(name, label)
            if name == "role" and label not in ("", *ROLES):
                raise UserError(f"role must be {' or '.join(ROLES)}, not {quoted(label)}.")
        except UserError as error:
            raise UserError(f"in {table.row_name(int((codes == code).argmax()))}, {error}") from None
        new_codes[code] = labels.setdefault(label, len(labels))
    if name == "model" and len(labels) > 1 and "" in labels:
        row = int((new_codes[codes] == labels[""]).argmax())
        raise UserError(f"{table.place(name)(row)} is empty, though other rows name theirs.")
    return list(labels), new_codes[codes]


def _set_experts(table: Table, columns: dict[str, Array], models: int, given: int | None) -> tuple[str, ...]:
    """Makes sure of a column `experts` that each row's index fits. Returns notes."""
    ids, place = columns["expert_idx"], table.place("expert_idx")
    if "experts" not in columns and given is None:
        checks.experts_from_ids(ids, place)
        model, highest = columns.get("model", np.zeros_like(ids)), np.zeros(models, np.int32)
        np.maximum.at(highest, model, ids)
        columns["experts"] = (highest + 1)[model]
        return (checks.assumed_experts(" or ".join(map(str, np.unique(highest + 1)[:5]))),)
    if given is not None:
        checks.check_shape(1, 1, given)
        if (differs := columns.setdefault("experts", np.full_like(ids, given)) != given).any():
            row = int(differs.argmax())
            raise UserError(
                f"{table.place('experts')(row)} is {columns['experts'][row]}, but --experts is {given}."
            )
    if (is_past := ids >= columns["experts"]).any():
        row = int(is_past.argmax())
        raise UserError(
            f"{place(row)} is {ids[row]}, but a layer has {columns['experts'][row]} experts, from 0."
        )
    return ()
