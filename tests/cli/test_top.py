"""`moescope top`."""

import fcntl
import io
import json
import os
import pty
import re
import select
import shlex
import struct
import subprocess
import termios
from dataclasses import asdict

import pytest
from rich.console import Console

from moescope_collector.cli.top.charts import Frame, chart
from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.types import Column, Kind, Limits, Panel, Unit
from support import MOESCOPE, ROOT, Collector, environment, make_window, moescope, only_message, wait_until
from traffic import Traffic


@pytest.fixture(scope="module")
def fleet(collector):
    return Traffic(model="[red]top-fleet", minutes=4).fill(collector)


def drawn(kind, rows, x=None, width=50, **fields):
    panel = asdict(Panel(title="", explanation="", query="", kind=kind, empty="Nothing.", **fields))
    console = Console(file=io.StringIO(), width=width)
    console.print(chart(panel | {"rows": rows, "x": x}, Frame(width, since=0, until=100)))
    return console.file.getvalue()


@pytest.mark.parametrize("view", dashboards())
def test_every_view_prints_once_in_a_pipe(collector, fleet, view):
    result = collector.run("top", view, "--model", fleet.model, COLUMNS="100")
    assert result.returncode == 0, result.stderr
    assert fleet.model in result.stdout
    assert "\x1b" not in result.stdout
    assert all(panel.title.split()[0] in result.stdout for panel in dashboards()[view].panels)


def test_json_has_the_rows_of_the_api(collector, fleet):
    result = collector.run("top", "hot", "--model", fleet.model, "--layer", "2", "--last", "1h", "--json")
    answer = json.loads(result.stdout)
    assert (answer["view"], answer["filters"], answer["until"] - answer["since"]) == (
        "hot",
        {"layer": ["2"]},
        3600,
    )
    heatmap = next(panel for panel in answer["panels"] if panel["kind"] == "heatmap")
    chosen = {key: answer[key] for key in ("model", "since", "until")} | answer["filters"]
    assert (
        heatmap["rows"]
        == collector.http.get(f"/api/panels/hot/{heatmap['id']}", params=chosen).json()["rows"]
    )
    assert [row["y"] for row in heatmap["rows"]] == ["2"]


def test_the_examples_in_the_docs_run(collector, fleet):
    examples = re.findall(r"^moescope (top[^|#\n]*)", (ROOT / "docs/dashboards.md").read_text(), re.MULTILINE)
    assert examples
    for example in examples:
        assert collector.run(*shlex.split(example)).returncode == 0, example


def test_mistakes_get_one_message(collector, tmp_path):
    assert "There are: overview" in only_message(collector.run("top", "nonesuch"))
    assert "--last" in only_message(collector.run("top", "--last", "soon"))
    with Collector(tmp_path) as gone:
        assert "No routing has arrived yet" in gone.run("top").stdout
    assert "Cannot reach" in only_message(moescope(tmp_path, "top", MOESCOPE_URL=gone.url))


def test_old_data_can_be_found(collector, name):
    collector.send(make_window(name, [[1, 3]], ago_s=3 * 86_400))
    wait_until(lambda: name in collector.http.get("/api/scope").text)
    advice = re.search(r"add (--until \S+)", collector.run("top", "--model", name, COLUMNS="200").stdout)
    assert "1.50x" in collector.run("top", "hot", "--model", name, *advice[1].split()).stdout


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind != Kind.STAT])
def test_labels_are_neither_markup_nor_escape_sequences(kind):
    label = "[b]\x1b]0;x\x07\x9b\u202e\n:x:"
    row = {"time": 0, "value": 1, "values": [1]} | dict.fromkeys(("series", "y", "label"), label)
    text = drawn(kind, [row], [0], columns=(Column("label", "Label"),))
    assert "[b]\ufffd]0;x\ufffd\ufffd\ufffd :x:" in text
    assert text.replace("\n", "").isprintable()


def test_a_chart_keeps_its_peak_and_its_silences():
    rows = [{"time": at, "series": "a", "value": 1 + 6 * (at == 70)} for at in (0, 10, 20, 60, 70, 80, 90)]
    assert drawn(Kind.SERIES, rows, width=22).rstrip() == "a ▂▂▂   ▂█▂▂ 1"
    grid = [{"y": str(y), "values": [9 if (y, x) == (40, 201) else 1 for x in range(256)]} for y in range(58)]
    text = drawn(Kind.HEATMAP, grid, list(range(256)), unit=Unit.RATIO, axes=("Expert", "Layer"))
    assert text.count("█") == 1
    assert "Highest: 9.00x at Layer 40, Expert 201" in text


@pytest.mark.parametrize(
    ("limits", "value", "text"),
    [
        (Limits(0.9, 0.5), 0.9, "0.9 ok"),
        (Limits(0.9, 0.5), 0.4, "0.4 critical"),
        (Limits(1, 5), 1, "1 warning"),
        (Limits(1, 1), 1, "1 critical"),
        (Limits(1, 5), None, "-"),
    ],
)
def test_a_stat_says_its_level_in_words(limits, value, text):
    assert drawn(Kind.STAT, [{"value": value}], limits=limits).strip() == text


def test_the_live_screen_obeys_keys_outlives_the_collector_and_restores_the_terminal(tmp_path):
    ours, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    before = termios.tcgetattr(terminal)

    def wait_for(text):
        seen = bytearray()

        def has_come():
            if select.select([ours], [], [], 0)[0]:
                seen.extend(os.read(ours, 2**16))
            return text.encode() in seen

        wait_until(has_come)

    top = None
    try:
        with Collector(tmp_path) as collector:
            env = environment(tmp_path, TERM="xterm")
            top = subprocess.Popen(
                [*MOESCOPE, "top"], env=env, stdin=terminal, stdout=terminal, stderr=terminal
            )
            wait_for("No routing has arrived yet")
            collector.send(make_window("arrived", [[1, 3]]))
            wait_for("arrived\x1b")
        wait_for("Not live since")
        with Collector(tmp_path):  # on another port
            os.write(ours, b"2")
            wait_for("1.50x")
            os.write(ours, b"\x1b[Bq")
            wait_for("\x1b[?1049l")  # back to the shell's screen
            assert top.wait(30) == 0
        assert termios.tcgetattr(terminal) == before
    finally:
        if top:
            top.kill()
        os.close(ours)
        os.close(terminal)
