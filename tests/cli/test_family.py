"""The rules of docs/commands.md, held over every command. A new command fails here until it keeps them."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import click
import numpy as np
import pytest

from inbox import Inbox
from moescope_collector.__main__ import run
from moescope_collector.cli.commands import app
from support import MOESCOPE, Collector, make_window

MODEL = "模型-[red]"
OURS = ["--model", MODEL]  # since what `import` stores may be more recent
# What each command needs to succeed.
WORKING = {
    "hot": OURS,
    "top": OURS,
    "sql": ["SELECT model FROM moe_expert_trace LIMIT 1"],
    "compare": OURS,
    "alerts": [],
    "backtest": OURS,
    "test-alert": [],
    "plan": [*OURS, "--gpus", "2", "--slots", "6"],
    "sweep": [*OURS, "--gpus", "2", "--spare", "2"],
    "tiers": OURS,
    "import": ["counts.npz"],
}
TESTED_ELSEWHERE = {"serve", "demo", "grafana push"}  # these run until stopped, or need a Grafana
SLOW_TO_IMPORT = {"clickhouse_connect", "fastapi", "httpx", "pyarrow", "pydantic", "plotly", "torch"}
ABSURD = {
    "N": ["0", "-1", "1.5", "9" * 30],
    "X": ["0", "-1", "nan", "inf", "1e300", "1e-300"],
    "LIST": ["0", "-1", "x", "9" * 30],
    "SIZE": ["0", "-1", "101%", "99999"],
    "LENGTH": ["0", "", "-1h", "0.0001s", "9" * 400],
    "TIME": ["", "7", "0001-01-01T00:00+10:00", "9999-12-31", "9" * 400 + "d"],
    "NAME": ["", "\x1b[2J'\"{}%s", "x" * 1000, os.fsdecode(b"\xff")],
    "FILE": ["absent/absent", ".", "loop", "x" * 1000, "counts.npz/below", "junk"],
}


def leaves(group=app, prefix=""):
    for name, command in group.commands.items():
        yield from (
            leaves(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]
        )


COMMANDS = dict(leaves())


def options(name):
    return {each.opts[0]: each for each in COMMANDS[name].params}


ASKING = [name for name in WORKING if "--collector" in options(name)]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with Collector(tmp_path_factory.mktemp("family")) as collector:
        collector.send(*(make_window(MODEL, [[9, 5, 2, 1]] * 2, ago_s=ago_s) for ago_s in (0, 5000)))
        yield collector


@pytest.fixture
def closed():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def surroundings(filled, closed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("counts.npz", counts=np.arange(1, 25).reshape(3, 2, 4))
    (tmp_path / "junk").write_bytes(b"\xff\x00\x1b")
    (tmp_path / "loop").symlink_to("loop")
    stops = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    with Inbox() as inbox:
        for key, value in {"DATA": filled.data, "PORT": closed, "WEBHOOK_URL": inbox.url}.items():
            monkeypatch.setenv(f"MOESCOPE_{key}", str(value))
        monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
        yield
    for stop, handler in stops.items():
        signal.signal(stop, handler)


@pytest.fixture
def call(capfd):
    """In this process, so that any exception but those that are handled fails the test."""

    def call(name, *more, alone=False):
        status = run([*name.split(), *([] if alone else WORKING.get(name, [])), *more])
        return status, *capfd.readouterr()

    return call


def refusal(result):
    status, output, errors = result
    assert (status, output) == (1, "")
    assert re.fullmatch(r"moescope: .{10,}\n", errors)
    assert errors[:-1].isprintable()
    return errors


@contextmanager
def other_server(status, headers, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def spawn(name, *more, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([*MOESCOPE, name, *WORKING[name], *more], stdin=subprocess.DEVNULL, **streams)


def imported_by(*commands):
    program = (
        "import sys; from moescope_collector.__main__ import run\n"
        f"assert not any(map(run, {commands!r})); print(*sys.modules, file=sys.stderr)"
    )
    return set(
        subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_every_command_is_covered():
    assert COMMANDS.keys() == WORKING.keys() | TESTED_ELSEWHERE


def test_a_flag_is_the_same_kind_of_thing_everywhere():
    kinds = {}
    for name in COMMANDS:
        assert all(each.help for each in options(name).values() if isinstance(each, click.Option))
        assert ("--json" in options(name)) == (name != "demo")
        for flag, option in options(name).items():
            kinds.setdefault(flag, set()).add((option.name, option.type.name))
    assert [flag for flag in kinds if len(kinds[flag]) > 1] == ["--gpus"]  # `sweep` takes a list of them


@pytest.mark.parametrize("name", COMMANDS)
def test_what_reads_routing_takes_the_same_flags(name):
    has = options(name).keys()
    if has & {"file", "files"} and name != "import":
        assert has >= {"--model", "--phase", "--last", "--until", "--experts", "--collector"}
    assert "--config" in has or name == "grafana push"
    assert "--collector" in has or name in ("serve", "test-alert", "grafana push")


def test_help_and_queries_import_nothing_slow():
    """This stands in for their start times, which a test cannot judge."""
    helps = imported_by(["--help"], *([*name.split(), "--help"] for name in COMMANDS))
    assert not helps & (SLOW_TO_IMPORT | {"numpy", "requests", "rich"})
    assert not imported_by(*([name, *WORKING[name]] for name in ("hot", "sql", "alerts", "top"))) & (
        SLOW_TO_IMPORT | {"numpy"}
    )
    assert (
        not imported_by(*([name, *WORKING[name]] for name in ("compare", "tiers", "plan"))) & SLOW_TO_IMPORT
    )


@pytest.mark.parametrize("name", WORKING)
def test_json_is_one_strict_document(call, name):
    status, output, _ = call(name, "--json")
    assert status == 0
    assert isinstance(json.loads(output, parse_constant=pytest.fail), dict | list)


@pytest.mark.parametrize("name", COMMANDS)
def test_an_unknown_flag_is_a_usage_error(call, name):
    status, output, errors = call(name, "--nonesuch")
    assert (status, output) == (2, "")
    assert f"Try 'moescope {name} --help'" in errors


@pytest.mark.parametrize("name", WORKING)
def test_an_absurd_value_works_or_gets_one_message(call, name):
    for flag, option in options(name).items():
        kind = "FILE" if option.type.name == "Path" else option.metavar
        for value in ABSURD.get(kind, []):
            is_file = isinstance(option, click.Argument)
            result = call(name, value if is_file else f"{flag}={value}", alone=is_file)
            if result[0]:
                assert not re.search(r"Errno|HTTP 5|Cannot reach", refusal(result)), (flag, value)


@pytest.mark.parametrize("name", ASKING)
def test_the_collector_is_found_by_flag_variable_or_file(call, name, filled, closed, tmp_path, monkeypatch):
    monkeypatch.setenv("MOESCOPE_DATA", str(tmp_path / "unused"))
    (tmp_path / "c.toml").write_text(f'url = "{filled.url}"\ntoken = "{filled.token}"')
    assert call(name, "--config", "c.toml")[0] == 0
    monkeypatch.setenv("MOESCOPE_URL", away := f"http://me:Secret@127.0.0.1:{closed}")
    assert f"at {away.replace('me:Secret@', '')} (Connection refused)" in refusal(
        call(name, "--config", "c.toml")
    )
    assert call(name, "--config", "c.toml", "--collector", filled.url)[0] == 0
    assert "--collector: the address must look like" in refusal(call(name, "--collector", "nonesuch"))


@pytest.mark.parametrize("name", ASKING)
def test_another_server_on_that_port_is_not_taken_for_a_collector(call, name, filled):
    as_json = {"content-type": "application/json"}
    for reply in (
        (200, {"content-type": "text/html"}, b"<p>"),
        *((200, as_json, body) for body in (b"{}", b"[1]", b"<")),
        (404, as_json, b'{"detail": "Not Found"}'),
        (502, {}, b""),
        (307, {"location": filled.url}, b""),
    ):
        with other_server(*reply) as url:
            assert "Is it a moescope collector?" in refusal(call(name, "--collector", url))
    with other_server(400, as_json, json.dumps({"detail": "It says \x1b[2J this"}).encode()) as url:
        assert "It says" in refusal(call(name, "--collector", url))


@pytest.mark.parametrize("name", ASKING)
def test_ctrl_c_ends_a_wait_that_shows_progress_in_a_terminal(name):
    ours, terminal = pty.openpty()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = spawn(
            name,
            "--collector",
            url,
            stderr=terminal,
            env=os.environ | {"TERM": "xterm"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(terminal)
        silent.settimeout(60)
        with silent.accept()[0]:
            command.send_signal(signal.SIGINT)
            shown = b""
            with suppress(OSError):  # how Linux ends a terminal
                while more := os.read(ours, 2**16):
                    shown += more
    os.close(ours)
    assert (command.communicate()[0], command.returncode) == (b"", 130)
    assert re.search(rb"\w+ing .*\x1b\[", shown)
    assert b"Traceback" not in shown


@pytest.mark.parametrize("name", WORKING)
def test_output_may_be_ascii_and_a_pipe_may_be_closed(name):
    plain = spawn(name, env=os.environ | {"PYTHONIOENCODING": "ascii", "FORCE_COLOR": "1"})
    output, errors = plain.communicate()
    assert (plain.returncode, bool(output), output.isascii()) == (0, True, True)
    assert b"\x1b" not in errors  # no progress, since it is no terminal
    reading, writing = os.pipe()
    os.close(reading)
    cut_off = spawn(name, stdout=writing)
    os.close(writing)
    assert errors.startswith(cut_off.communicate()[1])
    assert cut_off.returncode == 1


@pytest.mark.parametrize("name", [name for name in WORKING if "file" in options(name) and name != "import"])
def test_a_model_given_as_a_file_is_pointed_to_its_flag(call, name):
    assert "no file Qwen/Qwen3. To choose a stored model, give --model" in refusal(call(name, "Qwen/Qwen3"))


@pytest.mark.parametrize("name", ["plan", "sweep"])
def test_a_plan_names_the_model_that_was_chosen_for_the_user(call, name):
    latest = json.loads(call("hot", "--json", alone=True)[1])["model"]
    status, _, errors = call(name, *WORKING[name][len(OURS) :], alone=True)
    assert (status, f"This is for {latest}," in errors) == (0, True)
    assert "This is for" not in call(name)[2]


def test_a_sweep_explains_its_star_only_if_it_has_one(call):
    assert "* The fewest" not in call("sweep")[1]
    assert "* The fewest" in call("sweep", "--gpus", "2,4")[1]
