import json
import re

import numpy as np

from manual import example, page, shell
from moescope_collector.cli.commands import app
from moescope_schema.window import Bucket
from support import Collector, make_window


def test_the_page_lists_every_command_and_only_real_flags():
    assert set(re.findall(r"^\| \[`([\w-]+)", page("commands"), re.MULTILINE)) == app.commands.keys()
    real = {flag for command in app.commands.values() for option in command.params for flag in option.opts}
    assert set(re.findall(r"--\w[\w-]+", page("commands"))) - real == {"--help"}


def test_the_examples(tmp_path):
    np.savez(tmp_path / "counts.npz", counts=[[[1, 2]]])
    with Collector(data := tmp_path / "data") as collector:
        collector.send(make_window("deepseek-v3", [[3, 4]], ago_s=7500, buckets=(Bucket(phase="decode"),)))
        shown = shell(example("commands", "sh", "counts.npz"), data, tmp_path)
        assert re.findall(r"(\d+) picks", shown) == ["7", "3"]
        assert json.loads(shell(example("commands", "sh", "--json"), data, tmp_path)) == [
            {"model": "deepseek-v3"}
        ]
    assert json.loads((tmp_path / "hot.json").read_text())["picks"] == 7


def test_the_demo(collector, tmp_path):
    shorter = example("commands", "sh", "demo").replace("30", "0.2")
    assert re.search("on prose.*on code", shell(shorter, collector.data, tmp_path), re.DOTALL)
