"""The manual's examples, for the tests that run them as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT, environment


def page(name):
    """`name` is a page of docs/, without `.md`, or README."""
    return (ROOT / ("" if name == "README" else "docs") / f"{name}.md").read_text()


def examples(name, language, containing=""):
    """The page's fenced blocks, in order. There must be one, so that a renamed example cannot go untested."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    found = [block for block in blocks if containing in block]
    assert found, f"{name}.md has no {language} example with {containing!r}"
    return found


def example(name, language, containing=""):
    (only,) = examples(name, language, containing)
    return only


def shell(script, data, cwd, **settings):
    """Runs an `sh` example on that data folder, and returns its output. Every line must succeed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=cwd,
        env=environment(data, PATH=path, **settings),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout
