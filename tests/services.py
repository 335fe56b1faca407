"""Redis, the collector and the demo, started by the commands that their containers run.

Only the addresses differ: everything listens on loopback, and ClickHouse is the test server over chdb.
"""

import json
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import redis

from clickhouse_server import clickhouse_server
from compose import PATH, Stack, program
from manual import example, shell
from moescope_schema import wire
from support import PROTOBUF, ROOT, free_port, make_window, otlp_request, wait_until

FOREIGN = {"host": "collector:4318"}  # under this name, a request to loopback needs a token too


def instructions(stage):
    """Each of the stage's lines as (keyword, rest), after those of the stage that it starts from."""
    text = (ROOT / "Dockerfile").read_text()
    parent, body = re.search(rf"FROM (\S+) AS {stage}\n(.*?)(?=\nFROM|\Z)", text, re.DOTALL).groups()
    return ([] if ":" in parent else instructions(parent)) + re.findall(r"(?m)^([A-Z]+) (.*)", body)


def variables(lines):
    pairs = (each.split("=") for keyword, rest in lines if keyword == "ENV" for each in rest.split())
    return {name: value for name, value in pairs if name != "PATH"}


@contextmanager
def running(command, environment, folder, **options):
    with subprocess.Popen(command, env=environment, cwd=folder, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until_healthy(process, probe, environment):
    def is_healthy():
        assert process.poll() is None
        return subprocess.run(probe, env=environment, capture_output=True).returncode == 0

    wait_until(is_healthy, 90)


@contextmanager
def redis_service(stack, log):
    programs = Path(program("redis-server")).resolve().parent  # redis-cli is beside it
    port, environment = free_port(), stack.environment("redis") | {"PATH": f"{programs}{os.pathsep}{PATH}"}
    command = [*stack.command("redis"), "--bind", "127.0.0.1", "--port", str(port)]
    probe = stack.localised("redis", stack.services["redis"]["healthcheck"]["test"][1])
    with running(command, environment, stack.mounts("redis")["/data"], stdout=log) as process:
        wait_until_healthy(
            process, ["sh", "-c", probe.replace("redis-cli", f"redis-cli -p {port}")], environment
        )
        yield port


def readdress(stack, secret, old, new):
    file = stack.mounts("collector")["/run/secrets"] / secret
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def check_services(programs, tmp_path, *, with_demo):
    """`programs` has the variables that find `moescope` and `python`."""
    stack, port = Stack(tmp_path), free_port()
    stack.make_secrets()
    image = instructions("collector")
    environment = {name: stack.localised("collector", value) for name, value in variables(image).items()}
    assert environment["MOESCOPE_HOST"] == "0.0.0.0"  # or a published port would not reach it
    environment |= stack.environment("collector") | programs
    environment |= {"MOESCOPE_HOST": "127.0.0.1", "MOESCOPE_PORT": str(port), "MOESCOPE_GRPC_PORT": "0"}
    probe = [
        each.replace("4318", str(port)) for each in stack.services["collector"]["healthcheck"]["test"][1:]
    ]
    url = f"http://127.0.0.1:{port}"

    def secret(service, name):
        return stack.read(service, f"/run/secrets/{name}")

    def cli(*arguments):
        """As `docker compose exec collector moescope ...`."""
        return subprocess.check_output(["moescope", *arguments], env=environment, text=True)

    with ExitStack() as stop:
        log = stop.enter_context((tmp_path / "log").open("w"))
        clickhouse = stop.enter_context(clickhouse_server(tmp_path / "server"))
        redis_port = stop.enter_context(redis_service(stack, log))
        readdress(stack, "clickhouse-url", "clickhouse:8123", clickhouse.url.removeprefix("http://"))
        readdress(stack, "redis-url", "redis:6379", f"127.0.0.1:{redis_port}")
        start = json.loads(dict(image)["CMD"])
        collector = stop.enter_context(running(start, environment, tmp_path, stdout=log, stderr=log))
        wait_until_healthy(collector, probe, environment)

        http = stop.enter_context(httpx.Client(base_url=url, headers=FOREIGN, trust_env=False, timeout=60))
        window = otlp_request(wire.encode(make_window("mine", [[2] * 256])))
        engine = {"authorization": f"Bearer {secret('demo', 'ingest-token')}"}
        owner = ("anyone", secret("collector", "token"))
        assert http.post("/v1/logs", content=window, headers=PROTOBUF).status_code == 401
        assert http.post("/v1/logs", content=window, headers=PROTOBUF | engine).status_code == 200
        assert http.get("/", headers=engine).status_code == 401
        assert http.get("/", auth=owner).status_code == 200
        assert cli("sql", "SELECT sum(token_count) FROM moe_expert_trace", "--format", "TSV") == "512\n"

        script = example("compose", "sh", "moescope plan").replace("http://127.0.0.1:4318", url)
        script = stack.localised("collector", script.replace("docker compose exec collector ", ""))
        inside, on_the_host = script.split("\n\n")
        assert "mine" in cli(*inside.split()[1:])
        shell(on_the_host, tmp_path / "host", tmp_path)
        assert len(json.loads((tmp_path / "plan.json").read_text())["physical_to_logical_map"][0]) == 288

        with (
            redis.Redis("127.0.0.1", redis_port, retry=None) as stranger,
            pytest.raises(redis.AuthenticationError),
        ):
            stranger.ping()
        with redis.Redis("127.0.0.1", redis_port, password=secret("redis", "password")) as gateway:
            assert gateway.config_get("maxmemory") == {"maxmemory": str(2 * 2**30)}

        if with_demo:
            assert stack.services["demo"]["stdin_open"]
            demo = stack.environment("demo") | programs | {"MOESCOPE_URL": url}
            assert stack.environment("demo")["MOESCOPE_URL"] == f"http://{FOREIGN['host']}"
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            with running(stack.command("demo"), demo, tmp_path, **options):
                wait_until(lambda: "tiny" in cli("sql", "SELECT DISTINCT model FROM moe_windows"), 120)

    assert collector.returncode == 0
    assert not re.search(r"[0-9a-f]{48}|Traceback", Path(log.name).read_text())
