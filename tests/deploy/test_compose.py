"""What the deployment's files say, and that they agree."""

import json
import re
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest
import yaml
from clickhouse_connect.driver.exceptions import ClickHouseError

from compose import Stack, compose_config
from manual import example, page
from moescope_collector.grafana.data_source import connection, data_source
from moescope_collector.settings import load_settings
from moescope_collector.store.clickhouse import Store
from moescope_dashboards.grafana.queries import PLUGIN
from moescope_schema.addresses import DEFAULT_GRPC_PORT, DEFAULT_PORT
from support import ROOT

SERVERS = ("clickhouse", "redis", "collector", "grafana")
DOCS = page("compose")
SECRET = re.compile(r"\b[0-9a-f]{48}\b")


def secrets_of(stack, service):
    files = stack.mounts(service)["/run/secrets"].iterdir()
    return {secret for file in files for secret in SECRET.findall(file.read_text())}


def published(service):
    return {(port["host_ip"], int(port["published"]), port["target"]) for port in service.get("ports", [])}


def test_up_starts_four_servers_that_are_probed_restarted_and_keep_their_data(stack):
    assert {name for name, each in stack.services.items() if "profiles" not in each} == {"secrets", *SERVERS}
    for name in SERVERS:
        service = stack.services[name]
        assert service["healthcheck"]["test"]
        assert service["restart"] == "unless-stopped"
        assert [each["source"] for each in service["volumes"] if not each.get("read_only")] == [
            f"{name}-data"
        ]


def test_every_service_starts_after_the_secrets_are_made(stack):
    def awaited(name):
        direct = set(stack.services[name].get("depends_on", ()))
        return direct.union(*map(awaited, direct))

    assert all("secrets" in awaited(name) for name in (*SERVERS, "demo"))


def test_images_are_pinned_and_ours_do_not_run_as_root(stack):
    dockerfile = (ROOT / "Dockerfile").read_text()
    images = [each["image"] for each in stack.services.values() if "image" in each]
    assert all(re.search(r":\d+\.\d+\.\d+", image) for image in images)
    assert re.findall(r"FROM (\S+:\S+)", dockerfile) == [stack.services["secrets"]["image"]]
    for name in ("collector", "demo"):
        stage = dockerfile.split(f" AS {stack.services[name]['build']['target']}\n")[1].split("FROM ")[0]
        assert "USER 10001\n" in stage


def test_ports_are_published_on_loopback_only(stack):
    assert set().union(*map(published, stack.services.values())) == {
        ("127.0.0.1", DEFAULT_PORT, DEFAULT_PORT),
        ("127.0.0.1", DEFAULT_GRPC_PORT, DEFAULT_GRPC_PORT),
        ("127.0.0.1", 3000, 3000),
        ("127.0.0.1", 6380, 6379),
    }


def test_no_secret_is_logged_or_in_what_docker_inspect_shows(tmp_path):
    stack = Stack(tmp_path)
    log = stack.make_secrets()
    assert "Made " in log
    assert not SECRET.search(log + json.dumps(stack.services))
    for service in stack.services:
        for name in stack.environment(service):
            assert name.endswith("_FILE") or not re.search("PASSWORD|TOKEN|SECRET", name)


def test_secrets_differ_between_installs_and_survive_restarts(stack, tmp_path):
    other = Stack(tmp_path)
    other.make_secrets()
    before = {name: secrets_of(other, name) for name in (*SERVERS, "demo")}
    assert other.make_secrets() == ""
    assert {name: secrets_of(other, name) for name in before} == before
    assert not any(before[name] & secrets_of(stack, name) for name in before)


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_text("")])
def test_a_secret_that_is_removed_is_replaced_wherever_it_is_used(tmp_path, spoil):
    stack = Stack(tmp_path)
    stack.make_secrets()
    old, token = stack.read("redis", "/run/secrets/password"), stack.read("collector", "/run/secrets/token")
    spoil(stack.mounts("redis")["/run/secrets"] / "password")
    stack.make_secrets()
    (new,) = secrets_of(stack, "redis")
    assert new != old
    assert {new, token} <= secrets_of(stack, "collector")


def test_each_service_can_read_only_its_own_secrets(stack):
    def held(service, *files):
        return {stack.read(service, f"/run/secrets/{file}") for file in files}

    assert secrets_of(stack, "clickhouse") == set()  # it has only hashes
    assert secrets_of(stack, "demo") == held("collector", "ingest-token")
    assert secrets_of(stack, "redis") == held("redis", "password")
    assert secrets_of(stack, "grafana") == held(
        "grafana", "admin-password", "secret-key", "clickhouse-password"
    )
    assert not secrets_of(stack, "grafana") & secrets_of(stack, "collector")
    for name in (*SERVERS, "demo"):
        sources = [each["source"] for each in stack.services[name]["volumes"]]
        assert [each for each in sources if each.endswith("-secrets")] == [f"{name}-secrets"]


def test_every_file_that_is_named_is_there(stack):
    for name, service in stack.services.items():
        assert all(path.exists() for path in stack.mounts(name).values())
        named = json.dumps(
            [service.get(key) for key in ("environment", "command", "entrypoint", "healthcheck")]
        )
        for path in re.findall(r"/(?:run|etc|opt)/[\w./-]+", named):
            assert stack.read(name, path)
    provider = yaml.safe_load(stack.read("grafana", "/etc/grafana/provisioning/dashboards/moescope.yaml"))
    assert stack.mounts("grafana")[provider["providers"][0]["options"]["path"]] == ROOT / "dashboards/grafana"


def test_the_provisioned_data_source_is_the_one_that_a_push_would_make(stack):
    provisioned = stack.data_source()
    password = stack.read("grafana", "/run/secrets/clickhouse-password")
    assert provisioned == data_source({}, connection("clickhouse://grafana@clickhouse"), password)
    assert stack.environment("grafana")["GF_PLUGINS_PREINSTALL_SYNC"].startswith(f"{PLUGIN}@")


def test_grafanas_driver_may_set_its_time_limit():
    users, server = (
        ElementTree.parse(ROOT / f"deploy/clickhouse/{name}.xml") for name in ("users", "server")
    )
    limit = users.find("profiles/grafana/constraints/max_execution_time")
    assert int(limit.findtext("max")) >= 60 + 5  # the plugin's default timeout, and the driver's margin
    assert limit.find("changeable_in_readonly") is not None
    assert server.findtext("access_control_improvements/settings_constraints_replace_previous") == "true"


def test_the_collectors_user_writes_and_grafanas_only_reads(stack, tmp_path, monkeypatch):
    url = urlsplit(stack.read("collector", "/run/secrets/clickhouse-url"))
    assert (url.hostname, url.port) == ("clickhouse", 8123)

    def connect(**options):
        options.pop("show_clickhouse_errors", None)
        return stack.log_in_to_clickhouse(tmp_path, url.username, url.password, **options)

    monkeypatch.setattr("moescope_collector.store.database._connector", lambda *_: (connect, url.path[1:]))
    with closing(Store.open("unused", tmp_path)) as store:
        assert store.run_sql("SELECT count() FROM moe_expert_trace", "TSV") == b"0\n"
    with closing(stack.log_in_as_grafana(tmp_path)) as grafana:
        assert grafana.command("SELECT count() FROM moe_expert_trace") == 0
        for statement in (
            "DROP VIEW moe_expert_trace",
            "TRUNCATE TABLE layer_loads",
            "SELECT 1 SETTINGS readonly = 0",
            "SELECT * FROM system.users",
        ):
            with pytest.raises(ClickHouseError, match=r"ACCESS_DENIED|READONLY"):
                grafana.command(statement)
    for user in ("default", "grafana", "moescope"):
        with pytest.raises(ClickHouseError, match="Authentication failed"):
            stack.log_in_to_clickhouse(tmp_path, user, "")


def test_the_config_files_examples_are_valid_settings(stack, tmp_path):
    text = stack.read("collector", "/etc/moescope/moescope.toml")
    (tmp_path / "moescope.toml").write_text(re.sub(r"(?m)^#(?=\S)", "", text))
    assert load_settings(tmp_path / "moescope.toml").raw_days == 14


def test_the_documented_override_and_variables_work(tmp_path):
    (override := tmp_path / "override.yml").write_text(example("compose", "yaml"))
    services = compose_config(override, GRAFANA_PORT="3001", COLLECTOR_CONFIG_DIR=str(tmp_path))["services"]
    assert {("127.0.0.1", 4318, 4318), ("10.0.0.5", 4318, 4318)} <= published(services["collector"])
    assert published(services["grafana"]) == {("127.0.0.1", 3001, 3000)}
    assert str(tmp_path) in [each["source"] for each in services["collector"]["volumes"]]
    webhook = {"MOESCOPE_WEBHOOK_URL_FILE": "/etc/moescope/webhook-url"}
    assert compose_config(**webhook)["services"]["collector"]["environment"].items() >= webhook.items()
    for variable in re.findall(r"\$\{(\w+)", (ROOT / "docker-compose.yml").read_text()):
        assert f"`{variable}`" in DOCS


def test_the_documented_commands_print_the_secrets(stack):
    commands = re.findall(r"docker compose exec (\w+) (cat /run/secrets/[\w-]+)", DOCS)
    assert len(commands) >= 4
    for service, command in commands:
        assert SECRET.fullmatch(subprocess.getoutput(stack.localised(service, command)))
