"""What a rule says when it has something to say."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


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


def finding_from(stored: dict[str, Any]) -> Finding:
    """From what `asdict` gave, after a round through JSON."""
    return replace(Finding(**stored), moves=tuple(Move(*move) for move in stored["moves"]))
