"""Times a command in a new process."""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.services import MOESCOPE
from benchmarks.common.timing import cpu_s

LAUNCHER = [sys.executable, "-S", str(Path(__file__).with_name("launcher.py"))]
BARE_PYTHON = [sys.executable, "-c", "pass"]


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def launch(bench, command, environment=None, server=None):
    served_s = cpu_s(server) if server else 0
    result = subprocess.run([*LAUNCHER, *map(str, command)], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1000:]
    wall_s, own_cpu_s, peak = map(float, result.stderr.split()[-3:])
    all_cpu_s = own_cpu_s + (cpu_s(server) - served_s if server else 0)
    peak_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
    return Run(all_cpu_s if bench.counts_cpu else wall_s, peak_bytes, result.stdout)


def compare(bench, row, arguments, check, environment, server=None, baseline=BARE_PYTHON):
    """`arguments()` gives those of each run of `moescope`, and `check` is given what it printed."""
    if not bench.wants(row):
        return
    with bench.case(row):
        ours, theirs = (
            each.answers[1:] or each.answers
            for each in bench.turns(
                lambda: launch(bench, [*MOESCOPE, *arguments()], environment, server),
                lambda: launch(bench, baseline),
                rounds=5,
            )
        )
        for run in ours:
            assert check(run.output), f"a wrong answer: {run.output[:500]}"
        seconds = (statistics.median(run.seconds for run in runs) for runs in (ours, theirs))
        bench.report(row, *seconds, max(run.peak_bytes for run in ours))
