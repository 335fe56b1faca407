"""Loads the SQL that is kept beside this file."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

LOADS_TABLE = "layer_loads"
REPORTS_TABLE = "window_reports"
PLACEMENTS_TABLE = "layer_placements"
POINTS_TABLE = "expert_points"
ROLLUP_SPANS_S = (10, 60, 3600)
# The TTLs that the tables are created with.
RAW_DAYS = 14
ROLLUP_DAYS = 397  # 13 months


@dataclass(frozen=True)
class Migration:
    """Each statement is safe to run twice, so an interrupted migration is simply run again."""

    version: int
    statements: list[str]


def migrations() -> list[Migration]:
    """Every file `migrations/NNNN_name.sql`, in order."""
    return [Migration(int(script.name[:4]), split(script.read_text("utf-8"))) for script in _in("migrations")]


def views() -> list[str]:
    """They hold no data, so they are not migrated: each start replaces them. `/* name */` includes a view."""
    selects: dict[str, str] = {}
    for statement in (each for script in _in("views") for each in split(script.read_text("utf-8"))):
        name, select = re.split(r"VIEW (\w+) AS\n", statement)[1:]
        # A view that called another with parameters would work only from inside our database.
        selects[name] = re.sub(r"/\* (\w+) \*/", lambda included: selects[included[1]], _with_queries(select))
    return [f"CREATE OR REPLACE VIEW {name} AS\n{select}" for name, select in selects.items()]


@cache
def query(name: str) -> str:
    """The file `queries/<name>.sql`. Values reach it only as bound `{name:Type}` parameters."""
    return _with_queries(files(__package__).joinpath(f"queries/{name}.sql").read_text("utf-8").strip())


def split(script: str) -> list[str]:
    return script.strip().removesuffix(";").split(";\n")


def _with_queries(text: str) -> str:
    """`/* folder/name */` includes that file of `queries/`, so that shared logic is written once."""
    return re.sub(r"/\* (\w+/[\w/]+) \*/", lambda included: query(included[1]), text)


def _in(folder: str) -> list[Traversable]:
    return sorted(files(__package__).joinpath(folder).iterdir(), key=lambda script: script.name)
