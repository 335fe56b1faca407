"""Puts programs from conda-forge beside the Python that runs this, with no conda.

    .venv/bin/python scripts/install_programs.py redis-server=8.8.0 docker-compose=5.5.1

Each goes in a folder of its own under `programs/`, and is linked from `bin/`. Of two versions of one
program, the first gets the link. moescope works without them, so one that cannot be had is only reported.
"""

import argparse
import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

TIMEOUT_S = 120  # for each program: a firewall that drops packets would otherwise hold up `make demo`
PROGRAMS = Path(sys.prefix) / "programs"


def pinned(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(\w[\w.-]*)=(\w[\w.]*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} must look like redis-server=8.8.0")
    return match[1], match[2]


async def fetch(name: str, version: str, folder: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [f"{name} =={version}"], virtual_packages=machine)
    await rattler.install(packages, folder, show_progress=False)


def install(name: str, version: str) -> Path:
    folder = PROGRAMS / f"{name}-{version}"
    if not (complete := folder / ".installed").exists():
        print(f"Fetching {name} {version} from conda-forge.", flush=True)
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
        asyncio.run(asyncio.wait_for(fetch(name, version, folder), TIMEOUT_S))
        complete.touch()
    return (folder / "bin" / name).resolve(strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="+", type=pinned, metavar="NAME=VERSION")
    programs = parser.parse_args().programs
    if sys.prefix == sys.base_prefix:
        sys.exit("Run this with a virtual environment's Python, such as .venv/bin/python.")
    seen = set()
    for name, version in programs:
        try:
            program = install(name, version)
        except Exception as error:  # rattler's errors share no base class
            cause = str(error).strip().partition("\n")[0] or f"no answer in {TIMEOUT_S} s"
            print(f"Going on without {name} {version} ({cause}). One on the PATH will do.", file=sys.stderr)
        else:
            if name not in seen:
                link = Path(sys.prefix) / "bin" / name
                link.unlink(missing_ok=True)
                link.symlink_to(program)
        seen.add(name)


if __name__ == "__main__":
    main()
    os._exit(0)  # rattler's threads can crash Python while it shuts down, and make would stop
