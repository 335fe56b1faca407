"""Each install does what it claims, from a wheel and from a git URL."""

import zipfile

import pytest

from install.environments import declared
from install.uses import CACHE_A_DECISION, hook_a_model, run_the_demo, serve_the_page_and_sql
from redis_servers import redis_server
from support import free_port, only_message

each_source = pytest.mark.parametrize("source", ["wheel", "git"])
CONNECT = "import sys, moescope_hooks as h; h.Recorder(model='m', layers=1, experts=2, endpoint=sys.argv[1])"


def follow_advice(environment, message):
    """Runs the install line that ends the message."""
    line = message.strip().rpartition(" with: ")[2]
    assert "pip install" in line
    assert "moescope" not in line.replace(str(environment.folder), "")  # that name on PyPI is not ours
    environment.output("sh", "-c", line)


def test_the_wheel_has_every_file_of_the_packages_and_asks_no_index_for_moescope(wheel, repository):
    files = [each for each in repository.glob("*/moescope_*/**/*") if each.is_file()]
    expected = {"/".join(each.relative_to(repository).parts[1:]): each.read_bytes() for each in files}
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    info = {name.partition("/")[2]: contents.pop(name) for name in list(contents) if ".dist-info/" in name}
    assert contents.keys() == expected.keys()
    assert [name for name in contents if contents[name] != expected[name]] == []
    assert b"Requires-Dist: moescope" not in info["METADATA"]
    assert "licenses/LICENSE" in info


@each_source
def test_the_base_install_hooks_a_model_and_changes_nothing_of_the_engines(
    new_environment, urls, source, collector, name
):
    engine = new_environment(pip=True)
    engine.borrow("torch", "transformers")
    # vLLM has this. It pins the rest of OpenTelemetry exactly, so an upgrade of any part would break it.
    (oldest,) = declared()["opentelemetry-sdk"].specifier
    del engine.variables["PIP_CONSTRAINT"], engine.variables["UV_CONSTRAINT"]
    engine.uv_pip("install", f"opentelemetry-exporter-otlp-proto-http=={oldest.version}")
    before = engine.versions()
    engine.install(urls[source])
    after = engine.versions()
    assert after.items() >= before.items()
    assert not {"chdb", "fastapi", "grpcio", "pyarrow", "redis"} & after.keys()
    hook_a_model(engine, collector, name)

    if source == "git":
        refused = engine.run("python", "-c", CONNECT, collector.grpc_url)
        follow_advice(engine, refused.stderr)
        hook_a_model(engine, collector, f"{name}-grpc", collector.grpc_url)


@each_source
def test_the_collector_serves_the_page_and_sql_without_torch(new_environment, urls, source):
    environment = new_environment()
    environment.install(f"moescope[collector] @ {urls[source]}")
    assert not {"torch", "transformers", "triton"} & environment.versions().keys()
    serve_the_page_and_sql(environment)


@each_source
def test_the_demo_runs(new_environment, urls, source):
    environment = new_environment()
    environment.borrow("torch")
    environment.install(f"moescope[demo] @ {urls[source]}")
    run_the_demo(environment)


def test_each_command_says_how_to_install_what_it_lacks(new_environment, urls):
    environment = new_environment()
    environment.install(urls["wheel"])
    advice = only_message(environment.run("moescope", "demo"))
    assert "moescope[demo]" in advice
    assert "moescope[collector]" in only_message(environment.run("moescope", "hot"))

    environment.borrow("torch")
    follow_advice(environment, advice)
    assert environment.versions().keys() >= {"accelerate", "chdb", "transformers", "fastapi"}


def test_the_server_lacks_only_embedded_clickhouse_and_grafanas_client(new_environment, urls):
    """test_image.py runs it on a ClickHouse server."""
    environment = new_environment()
    environment.install(f"moescope[server] @ {urls['wheel']}")
    assert not {"chdb", "torch", "grafana-client"} & environment.versions().keys()
    serve = environment.run("moescope", "serve", "--port", "0", "--grpc-port", "0")
    follow_advice(environment, only_message(serve))
    serve_the_page_and_sql(environment)

    push = ("moescope", "grafana", "push", "--url", f"http://127.0.0.1:{free_port()}")
    follow_advice(environment, only_message(environment.run(*push, GRAFANA_TOKEN="any")))
    assert "Connection refused" in only_message(environment.run(*push, GRAFANA_TOKEN="any"))


def test_a_gateway_needs_only_the_cache(new_environment, urls):
    advised, direct = new_environment(), new_environment()
    advised.install(urls["wheel"])
    follow_advice(advised, advised.run("python", "-c", "import moescope_cache").stderr)
    direct.install(f"moescope[cache] @ {urls['wheel']}")
    assert advised.versions() == direct.versions()
    assert not {"chdb", "fastapi", "pyarrow", "torch"} & direct.versions().keys()
    with redis_server() as redis:
        assert direct.output("python", "-c", CACHE_A_DECISION, redis.url) == "coder\n"
