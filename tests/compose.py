"""docker-compose.yml without Docker: its services' own commands and files, with volumes as folders."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import clickhouse_connect
import pytest
import yaml

from support import ROOT

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
# What the image's users.xml has, for ours to be merged into.
STOCK_USERS = (
    "<clickhouse><profiles><default/></profiles>"
    "<users><default><password/><profile>default</profile></default></users></clickhouse>"
)


def program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"needs {name}, which `make setup` installs")


def compose_config(*overrides, **variables):
    """The files as Compose reads them, whatever .env and this shell hold."""
    files = [f"--file={file}" for file in (ROOT / "docker-compose.yml", *overrides)]
    command = [program("docker-compose"), f"--env-file={os.devnull}", *files, "--profile=demo"]
    result = subprocess.run(
        [*command, "config", "--format=json"], env=variables, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))


class Stack:
    def __init__(self, folder):
        self.folder = folder
        self.services = compose_config()["services"]

    def mounts(self, service):
        """Where each path that is mounted in the service's container lies here."""
        mounts = {each["target"]: self.folder / each["source"] for each in self.services[service]["volumes"]}
        for each in self.services[service]["volumes"]:
            if each["type"] == "volume":
                mounts[each["target"]].mkdir(exist_ok=True)
        return mounts

    def localised(self, service, text):
        mounts = self.mounts(service)
        return re.sub("|".join(map(re.escape, mounts)), lambda path: str(mounts[path[0]]), text)

    def read(self, service, path):
        return Path(self.localised(service, path)).read_text().strip()

    def command(self, service):
        words = (self.services[service].get("entrypoint") or []) + self.services[service]["command"]
        return [self.localised(service, word) for word in words]

    def environment(self, service):
        variables = self.services[service].get("environment", {})
        return {"PATH": PATH} | {
            name: self.localised(service, value) for name, value in variables.items() if value
        }

    def make_secrets(self):
        """Returns what it logs."""
        *command, root = self.command("secrets")
        links = self.folder / "secrets"
        links.mkdir(exist_ok=True)
        for target, source in self.mounts("secrets").items():
            if Path(target).parent == Path(root) and not (link := links / Path(target).name).exists():
                link.symlink_to(source)
        return subprocess.check_output(
            [*command, links], env={"PATH": PATH}, stderr=subprocess.STDOUT, text=True
        )

    def log_in_to_clickhouse(self, path, user, password, **options):
        """Opens embedded ClickHouse with the server's users, grants and profiles."""
        folder = self.folder / "clickhouse-config"
        (folder / "users.d").mkdir(parents=True, exist_ok=True)
        (folder / "users.xml").write_text(STOCK_USERS)
        users = self.localised(
            "clickhouse", self.read("clickhouse", "/etc/clickhouse-server/users.d/moescope.xml")
        )
        # Only a server reads the option in server.xml that allows this element.
        (folder / "users.d/moescope.xml").write_text(users.replace("<changeable_in_readonly/>", ""))
        config = folder / "config.xml"
        config.write_text(f"<clickhouse><users_config>{folder}/users.xml</users_config></clickhouse>")
        login = {"config-file": str(config), "user": user, "password": password}
        return clickhouse_connect.get_client(interface="chdb", path=str(path), chdb_options=login, **options)

    def data_source(self):
        """As Grafana reads it."""
        text = self.read("grafana", "/etc/grafana/provisioning/datasources/moescope.yaml")
        text = re.sub(r"\$__file\{(.*)\}", lambda file: json.dumps(self.read("grafana", file[1])), text)
        return yaml.safe_load(text)["datasources"][0]

    def log_in_as_grafana(self, path):
        source = self.data_source()
        user, database = source["jsonData"]["username"], source["jsonData"]["defaultDatabase"]
        return self.log_in_to_clickhouse(path, user, source["secureJsonData"]["password"], database=database)
