"""The schema on a ClickHouse cluster, derived from the one for a single server.

Each table becomes a Replicated `<name>_local` on every node, behind a Distributed table of the old name.
"""

import re

CLUSTER_NAME = re.compile(r"[\w.{}-]+", re.ASCII)  # braces for a macro, as in {cluster}

# FINAL works within a shard, so rows go by a hash of part of the sorting key: by default, its first column.
SHARDED_BY = {
    "layer_windows": "stream",
    "layer_loads": "stream",
    "window_reports": "stream",
    "expert_points": "stream",
    "expert_rollups": "model",
}

STATEMENT = re.compile(
    r"^(?P<verb>CREATE (?:DATABASE|TABLE) IF NOT EXISTS|CREATE OR REPLACE VIEW|DROP TABLE IF EXISTS"
    r"|ALTER TABLE|INSERT INTO) (?P<name>\S+)(?P<rest>.*)",
    re.MULTILINE | re.DOTALL,
)
SORTED_BY = re.compile(r"^ORDER BY \(?(\w+)", re.MULTILINE)
ENGINE = re.compile(r"ENGINE = (\w*MergeTree)(?:\((\w+)\))?")


def on_cluster(statement: str, cluster: str) -> list[str]:
    """The statements that do this one's work. `cluster` must match CLUSTER_NAME: DDL cannot bind it."""
    if not CLUSTER_NAME.fullmatch(cluster):
        raise ValueError(f"{cluster!r} is not the name of a cluster")
    if not (match := STATEMENT.search(statement)):
        raise ValueError(f"there is no cluster form of: {statement}")
    verb, name, rest = match.groups()
    whole, local = (f"{verb} {table} ON CLUSTER '{cluster}'" for table in (name, f"{name}_local"))
    if verb == "INSERT INTO":
        return [statement]
    if verb == "CREATE TABLE IF NOT EXISTS":
        key = SHARDED_BY.get(name) or SORTED_BY.findall(rest)[0]
        target = f"'{cluster}', currentDatabase(), {name}_local, cityHash64({key})"
        return [
            local + ENGINE.sub(_replicated, rest),
            f"{whole} AS {name}_local ENGINE = Distributed({target})",
        ]
    if verb == "ALTER TABLE" and " MODIFY TTL " in rest:  # a Distributed table has none
        return [local + rest]
    if verb in ("ALTER TABLE", "DROP TABLE IF EXISTS"):
        return [local + rest, whole + rest]
    return [whole + rest]


def _replicated(engine: re.Match[str]) -> str:
    arguments = ["'/clickhouse/tables/{shard}/{database}/{table}'", "'{replica}'", engine[2]]
    return f"ENGINE = Replicated{engine[1]}({', '.join(filter(None, arguments))})"
