"""Times as people spell them. One without a zone is UTC, as `moescope sql` writes it."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from moescope_collector.errors import UserError
from moescope_collector.files.checks import Array, Place, check_numbers, quoted, unix_seconds
from moescope_collector.files.rows.numbers import Numbers, all_match, distinct_text, is_text
from moescope_schema.imports import LAST_SECOND

YEAR_LAST = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(?:\d{4}|\d{2})(?![\d:])")
NUMBER, DIGITS_OF_A_DATE = r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$", r"^20\d\d[01]\d[0-3]\d(\d{6})?$"
ROUNDED = r"^\d([.,]\d{1,8})?[eE]"
NO_DATE = datetime(4, 1, 1)  # what dateutil fills gaps from
SPREADSHEET_DAYS = (36_526, 73_050)  # the years 2000 to 2099, as days since 1899-12-30
SPREADSHEET_1970 = 25_569
DAY_S = 86_400
EXAMPLE = "2027-01-31 14:00:00"


def read_times(column: pa.Array | Array, place: Place, saved_s: float) -> Numbers:
    """Unix seconds. `saved_s` is when the file was written."""
    column = column if isinstance(column, pa.Array) else pa.array(column)
    if is_text(column):
        seconds = _from_text(column, place, saved_s)
    elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        seconds = _from_dates(column)
    elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        seconds = unix_seconds(column.to_numpy(zero_copy_only=False), place)
    else:
        raise UserError(f"timestamp must hold dates or Unix times, not {quoted(column.type)}.")
    check_numbers(seconds, lambda row: f"{place(row)}, in Unix seconds,", high=LAST_SECOND)
    return seconds


def _from_dates(column: pa.Array) -> Numbers:
    milliseconds = column.cast(pa.timestamp("ms", getattr(column.type, "tz", None)), safe=False)
    return np.asarray(milliseconds.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1000)


def _from_text(column: pa.Array, place: Place, saved_s: float) -> Numbers:
    text, codes = distinct_text("timestamp", column)

    def refusal(index: int, cause: str) -> UserError:
        row = int((codes == index).argmax())
        return UserError(f"{place(row)} is {quoted(text[index])}, {cause}. Write times as {EXAMPLE}.")

    if (empty := text.index("").as_py()) >= 0:
        raise refusal(empty, "which is no time")
    if all_match(text, NUMBER) and not all_match(text, DIGITS_OF_A_DATE):
        if (is_rounded := np.asarray(pc.match_substring_regex(text, ROUNDED))).any():
            raise refusal(int(is_rounded.argmax()), "which has been rounded")
        numbers = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()[codes]
        if SPREADSHEET_DAYS[0] <= numbers.min() <= numbers.max() < SPREADSHEET_DAYS[1]:
            return np.asarray((numbers - SPREADSHEET_1970) * DAY_S)
        return unix_seconds(numbers, place)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return _from_dates(text.cast(pa.timestamp("ns", zone)))[codes]
    return _from_spellings(text.to_pylist(), refusal, saved_s)[codes]


def _from_spellings(values: list[str], refusal: Callable[[int, str], UserError], saved_s: float) -> Numbers:
    """dateutil reads each. Left to itself, it would read 01/02 and 13/02 of one file in different orders."""
    dates = {index: match for index, value in enumerate(values) if (match := YEAR_LAST.search(value))}
    is_day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates.values())
    is_month_first = any(int(date[3]) > 12 for date in dates.values())
    doubts = [index for index, date in dates.items() if int(date[1]) != int(date[3])]
    if doubts and is_day_first and is_month_first:
        raise refusal(doubts[0], "and the file's dates differ in whether the day or the month comes first")
    if doubts and not (is_day_first or is_month_first):
        days = {date[0] for date in dates.values()}
        possible = [each for each in (False, True) if _are_past(days, each, saved_s)]
        if len(possible) != 1:
            raise refusal(doubts[0], "and the file does not show whether the day or the month comes first")
        is_day_first = possible[0]
    seconds = [_parsed(value, is_day_first and index in dates) for index, value in enumerate(values)]
    if None in seconds:
        raise refusal(seconds.index(None), "which is not a whole date, in UTC or with an offset")
    return np.array(seconds, np.float64)


def _are_past(days: set[str], is_day_first: bool, saved_s: float) -> bool:
    """A recording was made before it was saved."""
    return all((_parsed(day, is_day_first) or 0) <= saved_s + DAY_S for day in days)


def _parsed(text: str, is_day_first: bool) -> float | None:
    from dateutil import parser

    def offset(zone: str | None, offset_s: int | None) -> int:
        """Without this, dateutil would take a zone's name by the clock of this machine, or ignore it."""
        if zone and offset_s is None:
            raise ValueError(zone)
        return offset_s or 0

    # dateutil reads GMT+2 as POSIX does, which is two hours behind.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text[:100])
    try:
        moment: datetime = parser.parse(text, default=NO_DATE, dayfirst=is_day_first, tzinfos=offset)
        return None if moment.year == NO_DATE.year else moment.timestamp()
    except (ValueError, OverflowError, ArithmeticError):
        return None
