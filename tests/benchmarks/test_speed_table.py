"""Every case of `make bench` runs and checks its answer. No time is judged."""

import subprocess
import sys

import pytest

from moescope_dashboards.catalogue import dashboards
from moescope_schema import sql
from support import ROOT

VIEWS = [f"`{statement.split()[4]}`" for statement in sql.views()]
PAGES = [f"{dashboard.title}, an hour: the slowest query" for dashboard in dashboards().values()]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=900)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("hooks", ["`Recorder`", "Export a window", "`instrument()`"]),
        ("ingest", ["gzip", "gRPC", "JSON", "plain metrics", "plain spans"]),
        ("rules views pages commands live", ["new alerts", *VIEWS, *PAGES, "`moescope serve`", "Live: "]),
        ("cache", ["`RoutingCache`", "`AsyncRoutingCache`", "HTTP API"]),
        ("plans", ["`place()`", "HTTP API"]),
        ("files", ["Read CSV", "Import Parquet", "Import SGLang's"]),
    ],
    ids=["hooks", "ingest", "stored", "cache", "plans", "files"],
)
def test_each_case_gives_a_right_answer_and_a_row(groups, expected):
    result = python("-m", "benchmarks", "--quick", "--workloads", "mixtral", "--groups", *groups.split())
    assert result.returncode == 0, result.stderr
    assert {line.count("|") for line in result.stdout.splitlines()} == {6}, "more than the one table"
    assert [name for name in expected if name not in result.stdout] == []


def test_a_wrong_answer_is_not_timed():
    program = """
import argparse
from benchmarks.speed.bench import Bench
from benchmarks.speed.table import Row, print_table
bench = Bench(None, argparse.Namespace(seed=0, quick=True, engine=None, cpu=False, only=""), True, None)
bench.compare(Row("Wrong", "sum"), lambda: 5, check=lambda answer: answer == 4)
bench.compare(Row("Right", "sum"), lambda: 4, check=lambda answer: answer == 4)
print_table({"Any": bench.figures})
"""
    *_, wrong, right = python("-c", program).stdout.splitlines()
    assert wrong == "| Wrong | sum |  |  | **failed** |"
    assert right.startswith("| Right | sum |")
    assert "failed" not in right
