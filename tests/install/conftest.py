import shutil
import subprocess
from itertools import count

import pytest

from install.environments import Environment
from support import ROOT


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the working tree, with its changes that are not yet committed."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (
        ["init", "--quiet"],
        [f"--work-tree={ROOT}", "add", "--all"],
        ["commit", "--quiet", "--no-verify", "--message=Snapshot"],
        ["checkout", "--quiet", "."],
    ):
        subprocess.run([*git, *command], check=True)
    return folder


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """uv builds the sdist, and then the wheel from that, here with the oldest hatchling that we allow."""
    builder = Environment(tmp_path_factory.mktemp("build"))
    builder.output("uv", "build", repository, "--out-dir=.", "--resolution=lowest-direct")
    (wheel,) = builder.folder.glob("*.whl")
    return wheel


@pytest.fixture
def urls(wheel, repository):
    return {"wheel": wheel.as_uri(), "git": f"git+{repository.as_uri()}"}


@pytest.fixture
def new_environment(tmp_path):
    numbers = count()
    yield lambda **options: Environment(tmp_path / str(next(numbers)), **options)
    for packages in tmp_path.glob("*/venv"):  # up to a gigabyte each
        shutil.rmtree(packages)
