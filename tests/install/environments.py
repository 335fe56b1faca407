"""Clean virtual environments outside the checkout.

uv fills most of them, as it takes a second where pip takes a minute. PyTorch is never downloaded: the
environments that need it borrow the one that runs the tests.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from support import ROOT, Collector

UV = find_uv_bin()
CONSTRAINTS = ROOT / "constraints.txt"
OUR_PACKAGES = Path(sysconfig.get_path("purelib"))
LIST_VERSIONS = """
import importlib.metadata, json
print(json.dumps({each.name: each.version for each in reversed(list(importlib.metadata.distributions()))}))
"""


def declared(*extras):
    """pyproject.toml's requirements by name. An extra's take the place of the base install's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def expanded(lines):
        for each in map(Requirement, lines):
            if each.name == project["name"]:
                for extra in each.extras:
                    yield from expanded(project["optional-dependencies"][extra])
            else:
                yield each.name, each

    return dict(expanded([*project["dependencies"], f"moescope[{','.join(extras)}]"]))


def with_dependencies(name, extra=""):
    """The names of a package of ours, and of all that it needs."""
    names = {canonicalize_name(name)}
    for each in map(Requirement, distribution(name).requires or ()):
        if each.marker.evaluate({"extra": extra}) if each.marker else not extra:
            names = names.union(*(with_dependencies(each.name, wanted) for wanted in ("", *each.extras)))
    return names


class Environment:
    """It installs the versions in constraints.txt, so that a new release elsewhere cannot fail a test."""

    def __init__(self, folder, *, pip=False):
        self.folder, self.has_pip = folder, pip
        self.python = folder / "venv/bin/python"
        self.packages = folder / "venv" / OUR_PACKAGES.relative_to(sys.prefix)
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/uv").symlink_to(UV)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables |= {
            "PATH": os.pathsep.join([str(self.python.parent), str(folder / "bin"), os.environ["PATH"]]),
            "MOESCOPE_DATA": str(folder / "data"),
            "HF_HUB_OFFLINE": "1",
            "PIP_CONSTRAINT": CONSTRAINTS.as_uri(),  # both split these at spaces
            "UV_CONSTRAINT": CONSTRAINTS.as_uri(),
            "UV_HTTP_TIMEOUT": "300",
        }
        self.output(sys.executable, "-m", "venv", *([] if pip else ["--without-pip"]), "venv")

    def run(self, *command, **variables):
        options = {"cwd": self.folder, "env": self.variables | variables, "timeout": 1500}
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)

    def output(self, *command, **variables):
        result = self.run(*command, **variables)
        assert result.returncode == 0, f"{command}\n{result.stdout[-8000:]}\n{result.stderr[-8000:]}"
        return result.stdout

    def uv_pip(self, command, *arguments, **variables):
        return self.output(UV, "pip", command, "--python", self.python, *arguments, **variables)

    def install(self, *requirements):
        if self.has_pip:
            self.output(self.python, "-m", "pip", "install", "--no-compile", *requirements)
        else:
            self.uv_pip("install", *requirements)

    def borrow(self, *names):
        """Puts packages of ours behind its own, where pip sees them, and no installer can change them."""
        (links := self.folder / "borrowed").mkdir()
        for name in set().union(*map(with_dependencies, names)):
            for top in {file.parts[0] for file in distribution(name).files} - {"..", "__pycache__"}:
                if not (links / top).exists():
                    (links / top).symlink_to(OUR_PACKAGES / top)
        (self.packages / "borrowed.pth").write_text(str(links))
        self.exclude(*names)  # uv does not look there

    def exclude(self, *names):
        (excluded := self.folder / "excluded.txt").write_text("\n".join(names))
        self.variables["UV_EXCLUDE"] = excluded.as_uri()

    def borrow_the_rest(self):
        """Whatever else the test suite needs."""
        (self.packages / "borrowed.pth").write_text(str(OUR_PACKAGES))
        for name in ("programs", "grafana-client", "bin/redis-server", "bin/docker-compose"):
            if not (link := self.folder / "venv" / name).exists():
                link.symlink_to(Path(sys.prefix) / name)

    def versions(self):
        """Of the packages that an import would find."""
        found = json.loads(self.output(self.python, "-c", LIST_VERSIONS))
        return {canonicalize_name(name): version for name, version in found.items()}

    def collector(self):
        program = [self.python.with_name("moescope")]
        return Collector(self.folder / "data", program=program, variables=self.variables)
