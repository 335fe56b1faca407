"""Spaces out work that costs less when more of it is done at once."""

import time

CREDIT_S = 60


class Pace:
    """Quiet time is saved up, so that a burst is served at once and only steady traffic is held back."""

    def __init__(self) -> None:
        self.due = -float("inf")  # by the monotonic clock

    def rest(self, seconds: float) -> None:
        now = time.monotonic()
        self.due = min(max(self.due, now - CREDIT_S), now) + seconds
