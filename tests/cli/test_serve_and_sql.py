"""`moescope serve` and `moescope sql`, and the message for each mistake."""

import json
import re
import signal
import subprocess
import sys

import pytest

from inbox import Inbox
from moescope_collector.data_folder import DataFolder
from moescope_schema.window import Source
from support import MOESCOPE, Collector, environment, free_port, make_window, moescope, only_message


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (["SELECT 1 AS a"], "   ┌─a─┐\n1. │ 1 │\n   └───┘\n"),
        (["SELECT 1 AS a;\n", "--format", "JSONEachRow"], '{"a":1}\n'),
        (["SELECT '100%s {x}' AS a -- note", "--format", "CSVWithNames"], '"a"\n"100%s {x}"\n'),
        (
            ["SELECT number AS n, nan AS x FROM numbers(2)", "--json"],
            '[{"n": 0, "x": null}, {"n": 1, "x": null}]\n',
        ),
        (["SELECT 1 WHERE false", "--json"], "[]\n"),
        (["SELECT 1 AS a format TSV -- note"], "1\n"),
        (["SELECT 1 AS a -- any format here", "--format", "JSONEachRow"], '{"a":1}\n'),
        (["SELECT 1 AS format ORDER BY format DESC", "--format", "JSONEachRow"], '{"format":1}\n'),
    ],
)
def test_sql_prints_the_format_asked_for(collector, arguments, output):
    assert collector.run("sql", *arguments).stdout == output


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["sql", "SELEKT 1"], {}, "SYNTAX_ERROR"),
        (["sql", "SELECT 1 FORMAT TSV", "--json"], {}, "--json or a FORMAT clause"),
        (["sql", "SELECT 1", "--format", "TSV", "--json"], {}, "--json or --format"),
        (["sql", " ;"], {}, "statement is empty"),
        (["sql", "SELECT * FROM nowhere"], {}, "UNKNOWN_TABLE"),
        (["sql", "DROP VIEW moe_expert_trace"], {}, "SQL is read-only"),
        (["sql", "SELECT 1 SETTINGS readonly = 0"], {}, "may not use a SETTINGS clause"),
        (["sql", "SELECT 1", "--format", "Prose"], {}, "Prose is not an output format"),
        (["sql", "SELECT 1"], {"MOESCOPE_TOKEN": "wrong"}, "token was refused"),
        (["hot", "--last", "soon"], {}, "--last must be a length of time"),
        (["hot"], {"MOESCOPE_URL": "localhost:4318"}, "MOESCOPE_URL: the address must look like"),
    ],
)
def test_a_mistake_gets_one_message(collector, arguments, settings, cause):
    assert cause in only_message(collector.run(*arguments, **settings))


def test_a_data_folder_in_use_gets_one_message_and_is_left_alone(collector):
    message = only_message(collector.run("serve", "--port", "0"))
    assert f"{collector.data} is already in use by the collector at {collector.url}" in message
    assert collector.run("sql", "SELECT 1", "--format", "TSV").stdout == "1\n"


def test_a_port_in_use_gets_one_message(collector, tmp_path):
    port = collector.url.rpartition(":")[2]
    assert "Address already in use" in only_message(moescope(tmp_path, "serve", "--port", port))


def test_a_file_as_the_data_folder_gets_one_message(tmp_path):
    (tmp_path / "file").touch()
    assert "as the data folder" in only_message(moescope(tmp_path / "file", "serve", "--port", "0"))


def test_a_path_that_chdb_would_misread_gets_one_message(tmp_path):
    assert "a path with a '?'" in only_message(moescope(tmp_path / "a?b", "serve", "--port", "0"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_serve_stops_cleanly(tmp_path, stop):
    with Collector(tmp_path / "it's a folder & more") as collector:
        assert "No routing was recorded" in collector.run("hot").stdout
        collector.process.send_signal(stop)
        assert collector.process.wait(30) == 0
    assert [path.name for path in tmp_path.iterdir()] == [collector.data.name]


def test_serve_gives_its_addresses_as_json(tmp_path):
    command = [*MOESCOPE, "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, env=environment(tmp_path), stdout=subprocess.PIPE) as serve:
        ready, url = serve.stdout.readline(), DataFolder(tmp_path).collector_url()
        serve.terminate()
        assert json.loads(ready + serve.stdout.read()) == {
            "url": url,
            "grpc_url": None,
            "data": str(tmp_path),
        }


def test_a_password_in_the_address_goes_as_basic_login(collector):
    with Inbox(401) as proxy:
        collector.run("sql", "SELECT 1", "--collector", proxy.url.replace("//", "//me:p%C3%A4ss@"))
    assert [each.headers["authorization"] for each in proxy.requests] == ["Basic bWU6cMOkc3M="]


def test_hot_shows_the_revision_asked_for(collector, name):
    for stream, revision in enumerate(("", "v1", "v2")):
        source = Source(name, gpu_id=0, stream=stream, revision=revision)
        collector.send(make_window(name, [[stream + 1]], source=source))
    for revision, picks in (("", 1), ("v1", 2)):
        report = json.loads(collector.run("hot", "--json", "--model", name, "--revision", revision).stdout)
        assert (report["revision"], report["picks"]) == (revision, picks)


def test_a_killed_collector_leaves_no_address_behind(tmp_path):
    with Collector(tmp_path) as collector:
        assert DataFolder(tmp_path).collector_url() == collector.url
        collector.process.kill()
    assert DataFolder(tmp_path).collector_url() is None


def test_sql_is_in_utc_wherever_the_collector_runs(tmp_path):
    with Collector(tmp_path, TZ="Asia/Tokyo") as collector:
        collector.send(make_window("m", [[1]]))
        assert collector.rows(
            "SELECT 1 FROM moe_expert_trace WHERE timestamp > toString(now() - INTERVAL 1 HOUR)"
        )


def test_the_ingest_token_cannot_become_the_owners(tmp_path):
    (tmp_path / "ingest-token").write_text("for-engines")
    result = moescope(tmp_path, "serve", "--port", "0", MOESCOPE_TOKEN="for-engines")
    assert "is the ingest token" in only_message(result)


@pytest.mark.parametrize(
    ("variable", "command"),
    [("MOESCOPE_URL", ["hot"]), ("MOESCOPE_CLICKHOUSE_URL", ["serve", "--port", "0"])],
)
@pytest.mark.parametrize("start", ["me:Sec@", "http://me:Sec/ret@", "http://me:1#Sec@", "http://me:[Sec]@"])
def test_a_malformed_address_is_refused_without_its_password(tmp_path, variable, command, start):
    message = only_message(moescope(tmp_path, *command, **{variable: f"{start}127.0.0.1:{free_port()}"}))
    assert f"{variable}: the address must look like" in message
    assert "Sec" not in message


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [("click", "hot", "collector"), ("click", "demo", "demo"), ("torch", "demo", "demo")],
)
def test_a_missing_extra_prints_its_install_line(missing, command, extra, tmp_path):
    program = (
        f"import sys; sys.modules[{missing!r}] = None; from moescope_collector.__main__ import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, command],
        env=environment(tmp_path, MOESCOPE_PORT=str(free_port())),
        capture_output=True,
        text=True,
    )
    assert re.search(rf"moescope\[{extra}].*pip install", only_message(result))
