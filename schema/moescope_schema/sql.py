"""Loads the SQL that is kept beside this file."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

WINDOWS_TABLE = "layer_windows"
REPORTS_TABLE = "window_reports"
PLACEMENTS_TABLE = "layer_placements"
RETENTION_DAYS = 14  # the TTL of windows and reports


@dataclass(frozen=True)
class Migration:
    """Each statement is safe to run twice, so an interrupted migration is simply run again."""

    version: int
    statements: list[str]


def migrations() -> list[Migration]:
    """Every file `migrations/NNNN_name.sql`, in order."""
    scripts = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda script: script.name)
    return [
        Migration(int(script.name[:4]), script.read_text("utf-8").strip().split(";\n")) for script in scripts
    ]


@cache
def query(name: str) -> str:
    """The file `queries/<name>.sql`. Values reach it only as bound `{name:Type}` parameters."""
    return files(__package__).joinpath("queries", f"{name}.sql").read_text("utf-8").strip()
