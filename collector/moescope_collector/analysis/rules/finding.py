"""What a rule says when it has something to say."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Move(NamedTuple):
    """An expert's share of its layer's picks."""

    layer: int
    expert: int
    before: float
    now: float


@dataclass(frozen=True)
class Finding:
    """A rule repeats it for as long as it holds. `rule` and `subject` tell one from another."""

    rule: str
    summary: str
    value: float
    threshold: float
    is_confirmed: bool = True  # if not, the alert is pending
    subject: dict[str, int | str] = field(default_factory=dict)  # such as layer and expert
    moves: tuple[Move, ...] = ()  # the largest first
    is_new_normal: bool = False  # its last word: the change has lasted, and is the baseline from now on
