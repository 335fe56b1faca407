"""Which revision and shape of which model to show, when a range or a file holds several."""

from dataclasses import dataclass

MAX_NAMES = 5


@dataclass(frozen=True)
class Variant:
    """One revision and shape of a model. Its traffic is never added to that of another."""

    name: str
    revision: str
    experts: int
    layers: int
    first_seen_ms: int
    last_seen_ms: int


def choose_variant(active: list[Variant], model: str | None, revision: str | None) -> Variant | None:
    """By default the model that was active last, and of its revisions that still run, the latest to start.

    So during a rollout, the choice does not flicker.
    """
    name = model or next((each.name for each in active), "")
    named = [each for each in active if each.name == name and revision in (None, each.revision)]
    running = [each for each in named if each.last_seen_ms > named[0].last_seen_ms - 60_000]
    return max(running, key=lambda each: each.first_seen_ms, default=None)


def left_out(active: list[Variant], name: str, chosen: Variant | None) -> list[str]:
    """A note on the model's other variants, if it has any."""
    others = [
        (f"revision {each.revision}" if each.revision else "no revision")
        + f" and {each.experts} experts per layer"
        for each in active
        if each.name == name and each is not chosen
    ]
    return [f"Traffic under this name with {' or '.join(others[:MAX_NAMES])} is left out."] if others else []
