"""What `moescope import` and the collector agree on. Times are Unix seconds."""

import re
from dataclasses import dataclass

from moescope_schema.limits import check_label, check_range

IMPORT_MARK = 0x696D7074  # the upper 32 bits of every imported window's stream
MAX_MODELS = 64  # in one file
LAST_SECOND = 2**32 - 2**20  # of ClickHouse's DateTime, with room to round up


@dataclass(frozen=True)
class Offer:
    """What one model has in a file."""

    digest: str  # SHA-256 of the counts, times and labels, however the file spells them
    model: str
    is_named: bool  # by the user or the data; a file's name may change
    first_s: int
    last_s: int
    ends_now: bool  # whether to move it in time

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.digest):
            raise ValueError("digest must be 64 hexadecimal digits")
        check_label("model", self.model)
        check_range("the length of model", len(self.model), 1, float("inf"))
        check_range("last_s", self.last_s, 0, LAST_SECOND)
        check_range("first_s", self.first_s, 0, self.last_s)


@dataclass(frozen=True)
class Claim:
    """Where an offer goes: the same place, however often it is made."""

    digest: str
    model: str
    shift_s: int  # to add to the file's times
    first_s: int
    last_s: int
    is_stored: bool = False
