"""Measures the cases of one workload, and keeps their figures."""

import importlib
import re
import time
import traceback
from contextlib import ExitStack, contextmanager
from functools import cached_property

from benchmarks.common.markdown import progress
from benchmarks.common.timing import PeakMemory, cpu_s, take_turns
from benchmarks.speed.table import FAILED, Figure, Row, cell

BUDGET_S = 1  # for the rounds of one case


def run(groups, workload, options, is_first):
    """The figures of these groups of rows, by row."""
    with ExitStack() as stack:
        bench = Bench(workload, options, is_first, stack)
        for group in groups:
            progress(f"{time.strftime('%X')} {workload.title}: {group}")
            with bench.case(Row(f"The rest of {group}", "")):
                importlib.import_module(f"benchmarks.speed.{group}").measure(bench)
    return bench.figures


class Bench:
    def __init__(self, workload, options, is_first, stack):
        self.workload, self.seed, self.is_quick = workload, options.seed, options.quick
        self.engine = options.engine
        self.is_first = is_first  # what no workload changes is measured with the first alone
        self.counts_cpu = options.cpu
        self.figures = {}
        self._only, self._stack = options.only, stack

    @cached_property
    def stored(self):
        """An hour of the fleet, and a collector that serves it."""
        from benchmarks.speed.stored import Stored  # the other groups do without ClickHouse

        return Stored(self, self._stack)

    def wants(self, *rows):
        return any(re.search(self._only, str(row), re.IGNORECASE) for row in rows)

    def clock(self, server=None):
        if not self.counts_cpu:
            return time.perf_counter
        return lambda: time.process_time() + (cpu_s(server) if server else 0)

    def turns(self, *contenders, rounds, server=None, clock=None, budget_s=BUDGET_S):
        rounds = 0 if self.is_quick else rounds
        return take_turns(*contenders, rounds=rounds, budget_s=budget_s, clock=clock or self.clock(server))

    def compare(self, row, ours, baseline=None, *, check, server=None, rounds=5, note=None, **options):
        """`check` is given each answer of ours, and `note` one of each contender's.

        The memory is the server's, or else this process's.
        """
        if not self.wants(row):
            return
        with self.case(row):
            peak = PeakMemory(server.pid if server else "self")
            contenders = (peak.reset, ours, peak.read, *filter(None, [baseline]))
            _, mine, peaks, *theirs = self.turns(*contenders, rounds=rounds, server=server, **options)
            for answer in mine.answers:
                assert check(answer), f"a wrong answer: {answer!r:.500}"
            most = max(filter(None, peaks.answers), default=None)
            text = note(*(each.answers[-1] for each in (mine, *theirs))) if note else ""
            self.report(row, mine.median, theirs[0].median if theirs else None, most, text)

    def report(self, row, *values):
        if self.wants(row):
            self.figures[row] = Figure(*values)
            progress(f"  {row}: {cell(row, self.figures[row])}")

    @contextmanager
    def case(self, row):
        """A failure shows in that row, and the other cases still run."""
        try:
            yield
        except Exception:
            self.figures[row] = FAILED
            progress(f"  {row} failed:\n{traceback.format_exc()}")
