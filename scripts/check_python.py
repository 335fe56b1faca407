"""Says at once why the versions in constraints.txt would not install. It must run on any Python 3."""

import platform
import sys
from importlib.util import find_spec

OLDEST, NEWEST = (3, 11), (3, 14)

if not OLDEST <= sys.version_info[:2] <= NEWEST:
    sys.exit(
        f"make needs Python {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, and this is "
        f"{platform.python_version()}. Name another, as in: make demo PYTHON=python3.12"
    )
if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
    sys.exit("make needs PyTorch, which has no build for Intel Macs. pip install '.[collector]' needs none.")
if not find_spec("ensurepip"):
    sys.exit("This Python cannot make virtual environments. On Debian or Ubuntu: apt install python3-venv")
