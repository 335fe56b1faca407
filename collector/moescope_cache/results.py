"""What the cache answers. Trouble with Redis is a `problem` in the answer, never an exception."""

from dataclasses import dataclass


@dataclass(slots=True)
class Lookup:
    """After `get_or_compute`, `model` and `confidence` are set on a miss too."""

    hit: bool
    model: str | None = None
    confidence: float | None = None
    similarity: float | None = None  # the cosine to the earlier query; 1 for an exact match
    problem: str | None = None

    def __bool__(self) -> bool:
        return self.hit


@dataclass(slots=True)
class Write:
    stored: bool
    digest: str  # the keys are routing:<digest> and routing_meta:<digest>
    problem: str | None = None

    def __bool__(self) -> bool:
        return self.stored


@dataclass(slots=True)
class Invalidation:
    removed: int
    problem: str | None = None  # if set, some decisions may remain
