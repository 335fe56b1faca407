"""Lengths of time and moments, as people write them in options and settings."""

import re
import time
from datetime import UTC, datetime

from moescope_collector.errors import UserError
from moescope_schema.imports import LAST_SECOND

SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
LENGTH = re.compile(r"(\d+(?:\.\d+)?) *([smhd]?)")


def seconds(text: str, option: str) -> float:
    match = LENGTH.fullmatch(text.strip().lower())
    if not match or not float(match[1]):
        raise UserError(f"{option} must be a length of time such as 90s, 15m, 1h or 2d, not {text!r}.")
    return min(float(match[1]) * SECONDS_IN[match[2]], LAST_SECOND)


def moment(text: str, option: str) -> int:
    """In Unix seconds, within the times that can be stored."""
    text = text.strip()
    if LENGTH.fullmatch(text.lower()) and not text[-1].isdigit():
        time_s = time.time() - seconds(text, option)
    else:
        try:
            date = datetime.fromisoformat(text.upper())
        except ValueError:
            raise UserError(
                f"{option} must be a time ago such as 2h, or a date such as 2027-01-31T14:00, not {text!r}."
            ) from None
        time_s = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return int(min(max(0, time_s), LAST_SECOND))
