"""The command that installs one of moescope's extras."""

import shlex
import sys


def install_line(extra: str) -> str:
    """For the environment that is running, whichever pip is on the PATH.

    It names the extra's packages, and never moescope itself: on a package index, that name is not ours,
    and the wheel or checkout that this copy came from may be gone.
    """
    from importlib.metadata import distributions  # slow to import, and needed only here

    installed = next(iter(distributions(name="moescope")), None)
    if installed is None:  # as when it runs from PYTHONPATH
        return shlex.join([sys.executable, "-m", "pip", "install", f"/path/to/moescope[{extra}]"])
    requirements = (each.partition("; ") for each in installed.requires or ())
    packages = [package for package, _, marker in requirements if marker == f"extra == '{extra}'"]
    if installed.read_text("INSTALLER") == "uv":  # whose environments have no pip
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
