"""Every command from a cold start, on the stored hour. The memory is the command's own."""

import math
import re
import tempfile
from datetime import UTC, datetime

from benchmarks.common.services import MOESCOPE, empty_collector, environment
from benchmarks.speed import cold_start
from benchmarks.speed.table import Row

HELP_S, QUERY_S = 0.15, 0.4
TIMED_APART = ("serve", "demo", "import")  # the last among the files
BASELINE = "a bare Python start"


def measure(bench):
    stored, (gpus, slots) = bench.stored, bench.workload.plan_size
    collector = stored.collector
    until = datetime.fromtimestamp(stored.until - 1, UTC).isoformat()
    hour = ["--model", stored.model, "--until", until]
    count = f"SELECT count() AS windows FROM moe_windows WHERE model = '{stored.model}'"
    cases = {  # the arguments, what the output must hold, and the goal
        "hot": (hour, "Layer", QUERY_S),
        "sql": ([count], "windows", QUERY_S),
        "alerts": ([], stored.model, QUERY_S),
        "top": ([*hour, "--once"], "Tokens per second", math.inf),
        "compare": ([*hour, "--last", "20m"], "noise", math.inf),
        "tiers": (hour, "(?i)warm", math.inf),
        "plan": ([*hour, "--gpus", gpus, "--slots", slots, "--from-scratch"], "(?i)balance", math.inf),
        "sweep": (hour, "GPUs", math.inf),
        "backtest": (hour, stored.model, math.inf),
    }
    once = {  # whatever is stored
        "--help": ([], "Usage", HELP_S),
        "test-alert": ([], r"\bok\b", math.inf),
        "grafana push --help": ([], "Usage", math.inf),  # no Grafana is run
    }
    for name, (arguments, expected, goal_s) in ((once if bench.is_first else {}) | cases).items():
        cold_start.compare(
            bench,
            Row(f"`moescope {name}`", "CLI", BASELINE, goal_s),
            lambda command=[*name.split(), *arguments]: command,  # noqa: B008
            re.compile(expected).search,
            collector.environment,
            collector.process,
        )
    serve(bench, "the stored hour", collector)
    if bench.is_first:
        with empty_collector() as empty:
            serve(bench, "an empty folder", empty)
        demo(bench)
        listed = cold_start.launch(bench, [*MOESCOPE, "--help"]).output
        covered = {name.split()[0] for name in [*cases, *once, *TIMED_APART]} - {"--help"}
        commands = set(re.findall(r"^  ([a-z][a-z-]*)  +[A-Z]", listed, re.MULTILINE))
        assert commands == covered, f"the commands and the cases differ in {commands ^ covered}"


def demo(bench):
    with tempfile.TemporaryDirectory() as data:
        cold_start.compare(
            bench,
            Row("`moescope demo --tiny`, 1 s of traffic", "CLI", BASELINE),
            lambda: ["demo", "--tiny", "--duration", "1", "--port", "0"],
            re.compile("Layer").search,
            environment(data=data),
        )


def serve(bench, what, collector):
    row = Row(f"`moescope serve` until ready, on {what}", "CLI", BASELINE)
    seconds = collector.start.cpu_s if bench.counts_cpu else collector.start.seconds
    bare = cold_start.launch(bench, cold_start.BARE_PYTHON)
    bench.report(row, seconds, bare.seconds, collector.start.peak_bytes)
