"""The oldest versions that pyproject.toml allows, but for torch's, which is a download of gigabytes.

TEST_OLDEST names other tests to run on them, such as `tests` for the whole suite.
"""

import os
import re
import shlex
import subprocess
import sys

import pytest
from packaging.specifiers import SpecifierSet

from install.environments import CONSTRAINTS, declared
from install.uses import CACHE_A_DECISION, hook_a_model, run_the_demo
from redis_servers import redis_server

OLDEST_CLICKHOUSE = "26.3"
# The tests that lean hardest on the libraries, and on ClickHouse.
LIBRARY_TESTS = """
    tests/cache/test_http.py tests/cli/test_hot.py tests/collector/test_grpc.py tests/collector/test_ingest.py
    tests/deploy/test_push.py::test_it_installs_everything_and_can_be_repeated tests/files/test_rows.py
"""
SQL_TESTS = "tests/collector/test_views.py tests/dashboards/test_numbers.py tests/docs/test_sql.py"

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 12), reason="needs Python 3.11: not all of the oldest have wheels for a later one"
)


def install_oldest(environment, requirements, *options):
    """What these need in turn is at the version in constraints.txt, where that fits."""
    pins = CONSTRAINTS.read_text().lower().replace("_", "-").splitlines()
    preferred = [pin for pin in pins if pin.partition("==")[0] not in requirements]
    (environment.folder / "oldest.in").write_text("\n".join(map(str, requirements.values())))
    (environment.folder / "oldest.txt").write_text("\n".join(preferred))
    environment.variables.pop("UV_CONSTRAINT", None)
    lowest = ("--resolution=lowest-direct", "--only-binary=:all:")
    environment.uv_pip("compile", "oldest.in", "--output-file=oldest.txt", *lowest)
    environment.uv_pip("install", "--no-deps", "--requirements=oldest.txt", *options)
    chosen = dict(re.findall(r"(?m)^(\S+)==(\S+)", (environment.folder / "oldest.txt").read_text()))
    return {name: chosen[name] for name in requirements}


def untested_bounds(requirements, versions):
    """A bound that nothing can be installed at is a claim that no test checks."""
    bounds = {name: each.version for name in versions for each in requirements[name].specifier}
    return {
        name: version
        for name, version in versions.items()
        if version not in SpecifierSet(f"=={bounds[name]}.*")
    }


@pytest.fixture
def run_tests(wheel, repository):
    def run_tests(environment, tests):
        environment.uv_pip("install", "--no-deps", wheel)
        environment.borrow_the_rest()
        options = ["--quiet", "--disable-plugin-autoload", f"--basetemp={environment.folder}/tests"]
        arguments = shlex.split(os.environ.get("TEST_OLDEST", tests))
        command = [environment.python, "-m", "pytest", *options, *arguments]
        subprocess.run(command, cwd=repository, env=environment.variables, check=True)

    return run_tests


def test_the_hooks_and_the_cache_on_the_oldest_libraries(new_environment, wheel, collector, name):
    environment, requirements = new_environment(), declared("grpc", "cache")
    assert not untested_bounds(requirements, install_oldest(environment, requirements))
    environment.uv_pip("install", "--no-deps", wheel)
    environment.borrow("torch", "transformers")
    metrics = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{collector.url}/v1/metrics"}
    hook_a_model(environment, collector, name, **metrics)
    hook_a_model(environment, collector, f"{name}-grpc", collector.grpc_url)
    with redis_server() as redis:
        assert environment.output("python", "-c", CACHE_A_DECISION, redis.url) == "coder\n"


def test_the_collector_and_the_demo_on_the_oldest_libraries(new_environment, run_tests):
    environment = new_environment()
    environment.exclude("torch")
    # The tests send with the newest OpenTelemetry, and grafana-client is kept apart, as `make setup` does.
    requirements = {name: each for name, each in declared("demo").items() if "opentelemetry" not in name}
    grafana = {name: each for name, each in declared("grafana").items() if name not in declared("demo")}
    del requirements["torch"]
    versions = install_oldest(environment, requirements)
    versions |= install_oldest(environment, grafana, "--target=venv/grafana-client")
    untested = untested_bounds(requirements | grafana, versions)
    assert {name: untested[name] for name in untested.keys() - declared("grpc", "cache")} == {}
    run_tests(environment, LIBRARY_TESTS)
    run_the_demo(environment)


def test_the_sql_on_the_oldest_clickhouse(new_environment, run_tests):
    environment = new_environment()
    environment.uv_pip("install", "--no-deps", f"chdb-core=={OLDEST_CLICKHOUSE}.*", UV_CONSTRAINT=os.devnull)
    run_tests(environment, SQL_TESTS)
    version = environment.output("python", "-c", "import chdb; print(chdb.query('SELECT version()', 'TSV'))")
    assert version.startswith(f"{OLDEST_CLICKHOUSE}.")
