"""The newcomer's walk, step by step. Only the ports differ. tests/install covers its `pip install`."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx

from manual import example, examples, shell
from support import MOESCOPE, environment, free_port, wait_until


@contextmanager
def in_a_terminal(command, log, **options):
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, cwd=log.parent, **options) as process,
    ):
        try:
            yield log.read_text
        finally:
            process.terminate()


def test_the_walk(tmp_path):
    data, port, webhook_port = tmp_path / "data", str(free_port()), str(free_port())
    url = f"http://127.0.0.1:{port}"
    _, serve, hook, hot, sql, serve_again, alerts, plan = examples("start", "sh")
    for name, text in {
        "hook.py": example("start", "python", "instrument"),
        "webhook.py": example("start", "python", "Webhook"),
        "moescope.toml": example("start", "toml"),
    }.items():
        (tmp_path / name).write_text(text.replace("9099", webhook_port))

    def run(script):
        return shell(script, data, tmp_path, MOESCOPE_PORT=port, MOESCOPE_URL=url)

    def serving(script):
        command = [*MOESCOPE, *script.split()[1:]]
        return in_a_terminal(command, tmp_path / "serve.log", env=environment(data, MOESCOPE_PORT=port))

    with in_a_terminal([sys.executable, "webhook.py"], tmp_path / "webhook.log") as received:
        with serving(serve) as printed:
            wait_until(lambda: url in printed(), 120)
            run(hook)
            hottest = re.findall(r"^ +(\d) +(\d) +[\d,]+ +[\d.]+% +([\d.]+)", run(hot), re.MULTILINE)
            assert [float(ratio) > 3 for _, _, ratio in hottest] == [True] * 4 + [False]
            assert re.findall(r"│ +(\d) │ +(\d) │", run(sql))[0] in [cell[:2] for cell in hottest[:4]]
            assert "<html" in httpx.get(url, trust_env=False).text

        with serving(serve_again):
            wait_until(lambda: "firing An expert has over 3 times its share" in received(), 120)
            assert "BusyExpert (warning, firing" in run(alerts)
            assert "resolved TEST" in received()

            default, planned = re.search(r"planned from +([\d.]+) +([\d.]+)", run(plan)).groups()
    assert float(default) < float(planned)
    rows = json.loads((tmp_path / "plan.json").read_text())["physical_to_logical_map"]
    assert [len(row) for row in rows] == [12, 12]
