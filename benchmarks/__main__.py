"""Times each feature through each interface, and prints one Markdown table.

A cell is our time, the baseline's, their ratio, and the peak memory of the process that did the work. It is
in bold if it misses its goal. The exit status is 1 if a case failed or gave a wrong answer.
"""

import argparse
import math
import sys
from pathlib import Path

from benchmarks.common.services import new_process
from benchmarks.common.workloads import WORKLOADS
from benchmarks.speed.bench import run
from benchmarks.speed.table import print_table

# Modules of speed/. Each list has a new process, so that what ran before is not in its memory.
PROCESSES = [
    ["hooks"],
    ["ingest"],
    ["rules", "views", "pages", "commands", "live"],
    ["cache"],
    ["plans"],
    ["files"],
]


def parse_options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    groups = [group for groups in PROCESSES for group in groups]
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups, help="by default, all")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows whose names match")
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=[name for name in WORKLOADS if name != "usual"],
        help="by default, all but usual",
    )
    parser.add_argument("--seed", type=int, default=2027, help="changes every input")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to show that the cases work")
    parser.add_argument("--cpu", action="store_true", help="CPU time on all cores, for a busy machine")
    parser.add_argument("--engine", type=Path, help="where vLLM or SGLang is installed, for its EPLB")
    return parser.parse_args()


def main():
    options, columns = parse_options(), {}
    for name in options.workloads:
        workload = WORKLOADS[name].shrunk() if options.quick else WORKLOADS[name]
        figures = columns[f"{name}, shrunk" if options.quick else workload.title] = {}
        for groups in PROCESSES:
            if chosen := [group for group in groups if group in options.groups]:
                with new_process() as process:
                    figures |= process.submit(run, chosen, workload, options, len(columns) == 1).result()
    print_table(columns)
    return any(math.isnan(figure.seconds) for figures in columns.values() for figure in figures.values())


if __name__ == "__main__":
    sys.exit(main())
