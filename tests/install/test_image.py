"""The collector's image, which is `[server]` installed by pip, built without Docker."""

import os
import re
import shutil
import subprocess
from functools import partial

from compose import PATH
from services import check_services, instructions, variables
from support import ROOT


def install(stage, folder):
    """Runs the stage's install steps on what .dockerignore lets through, and returns the programs' folder."""

    def localised(text):
        return re.sub(r"/src\b|/opt/moescope", lambda path: f"{folder}{path[0]}", text)

    (source := folder / "src").mkdir()
    for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        (source / name).parent.mkdir(exist_ok=True)
        copy = partial(shutil.copytree, symlinks=True) if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, source / name)
    lines = [(keyword, localised(rest)) for keyword, rest in instructions(stage)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for keyword, command in lines:
        if keyword == "RUN" and not command.startswith("useradd"):
            subprocess.run(command, shell=True, check=True, env=inherited | variables(lines) | {"PATH": PATH})
    shutil.rmtree(source)  # the image does not keep it
    return folder / "opt/moescope/bin"


def test_it_has_no_torch_or_chdb_and_works_with_the_other_services(tmp_path):
    programs = install("collector-packages", tmp_path)
    packages = {each.name for each in programs.parent.glob("lib/*/site-packages/*")}
    assert packages & {"chdb", "moescope_collector", "torch"} == {"moescope_collector"}
    check_services({"PATH": str(programs)}, tmp_path, with_demo=False)
    shutil.rmtree(programs.parent)
