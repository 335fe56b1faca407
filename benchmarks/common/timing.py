"""Time and memory."""

import ctypes
import math
import re
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Turns(NamedTuple):
    seconds: list  # without the first round, which warms up, unless it is the only one
    answers: list

    @property
    def median(self):
        return statistics.median(self.seconds)


def take_turns(*contenders, rounds, budget_s=math.inf, clock=time.perf_counter):
    """Calls each in turn, so that a noisy moment hits them all. No round starts once the budget is spent."""
    turns, deadline = [Turns([], []) for _ in contenders], time.monotonic() + budget_s
    for _ in range(rounds + 1):
        for own, contender in zip(turns, contenders, strict=True):
            started = clock()
            answer = contender()
            own.seconds.append(clock() - started)
            own.answers.append(answer)
        if time.monotonic() > deadline:
            break
    return [Turns(own.seconds[1:] or own.seconds, own.answers) for own in turns]


def medians(*contenders, **options):
    return [own.median for own in take_turns(*contenders, **options)]


def cpu_s(process):
    """Of a psutil process. On Linux, psutil's own figure moves in steps of 10 ms."""
    if sys.platform != "linux":
        return sum(process.cpu_times()[:2])
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def wait_until_idle(process, patience_s=120):
    """For merges and rollups to end, which would count against the next case."""
    deadline, quiet = time.monotonic() + patience_s, 0
    while quiet < 3 and time.monotonic() < deadline:
        quiet = quiet + 1 if process.cpu_percent(0.1) < 15 else 0


def peak_bytes(pid):
    """The most memory that a process has held. It needs Linux, and is None elsewhere."""
    with suppress(FileNotFoundError):
        return 1024 * int(re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes())[1])
    return None


class PeakMemory:
    """The same from now on."""

    def __init__(self, pid="self"):
        self._pid = pid
        self.reset()

    def reset(self):
        with suppress(FileNotFoundError):
            Path(f"/proc/{self._pid}/clear_refs").write_text("5")

    def read(self):
        return peak_bytes(self._pid)
