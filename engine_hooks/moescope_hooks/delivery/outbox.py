"""What a recorder has to report, waiting for the sender."""

import threading
from collections import deque
from dataclasses import replace

from moescope_hooks.counting.buckets import BucketTable
from moescope_hooks.delivery.stream import Stream
from moescope_schema.limits import MAX_PLACEMENTS, as_label
from moescope_schema.window import Placement, Status, Window


class Outbox:
    """Holds no windows. In an outage the totals simply keep growing, and the next cut covers the whole gap:
    resolution is lost, tokens are not, and memory stays flat.
    """

    def __init__(self, buckets: BucketTable, standby: Stream) -> None:
        self._standby = standby  # it counts nothing, and speaks until a device does
        self._buckets = buckets
        self._streams: list[Stream] = []
        self._lock = threading.Lock()
        self._status = Status()
        self._placements: deque[Placement] = deque(maxlen=MAX_PLACEMENTS)

    def add_stream(self, stream: Stream) -> None:
        self._streams.append(stream)

    def add_placement(self, placement: Placement) -> bool:
        """Whether there was room, without forgetting the oldest one."""
        with self._lock:
            has_room = len(self._placements) < MAX_PLACEMENTS
            self._placements.append(placement)
        return has_room

    def report(self, problem: str, *, is_fault: bool) -> None:
        with self._lock:
            if self._status.state != "fault":
                state = "fault" if is_fault else self._status.state
                self._status = replace(self._status, state=state, problem=as_label(" ".join(problem.split())))

    def count_loss(self, picks: int) -> None:
        with self._lock:
            self._status = replace(self._status, lost_picks=self._status.lost_picks + picks)

    def cut(self, *, last: bool) -> list[Window]:
        """All that was counted since the last cut: at most one window for each device."""
        self._buckets.mark()  # first, or a device that joins now could lose its buckets' labels
        streams = list(self._streams) or [self._standby]
        with self._lock:
            status, placements = self._status, tuple(self._placements)
            self._placements.clear()
        if last and status.state == "recording":
            status = replace(status, state="closed")
        # After a fault the device may be stuck, or in the middle of a graph capture.
        drain = status.state == "closed"
        windows = [
            stream.cut(status, placements if stream is streams[0] else (), drain=drain) for stream in streams
        ]
        self._buckets.sweep()
        return [window for window in windows if window]
