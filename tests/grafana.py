"""The committed dashboards, and what Grafana and its ClickHouse plugin do to a query before it runs."""

import json
import re
from urllib.parse import quote

from support import ROOT

FOLDER = ROOT / "dashboards/grafana"
COMMITTED = {file.stem: json.loads(file.read_text("utf-8")) for file in sorted(FOLDER.glob("*.json"))}


def queries(dashboard):
    """Each as (its kind, the JSON that holds it, its SQL)."""
    for panel in dashboard["panels"]:
        yield panel["type"], panel, panel["targets"][0]["rawSql"]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            yield "variable", variable, variable["query"]
    for annotation in dashboard["annotations"]["list"]:
        yield "annotation", annotation, annotation["target"]["rawSql"]


def option(label):
    """The value that a variable's list has for a label."""
    return label.replace("\\", "\\\\").replace("$", "\\x24")


def with_variables(sql, dashboard, chosen):
    """The browser's part. A variable that is not chosen is All, or empty."""
    variables = {each["name"]: each for each in dashboard["templating"]["list"]}

    def formatted(reference):
        name, style = reference.groups()
        if name not in chosen and variables[name].get("multi"):
            return variables[name]["allValue"]
        value = chosen.get(name, "")
        if style == "percentencode":
            return quote(value, safe="")
        assert style == "sqlstring", f"{reference[0]} would let a quote through"
        values = [value] if isinstance(value, str) else value
        return ",".join("'" + each.replace("'", "''").replace('"', '\\"') + "'" for each in values)

    assert not re.search(r"\$(?!__|\{)|\[\[\w+\]\]", sql), "Grafana would take this for a variable"
    return re.sub(r"\$\{(\w+):?(\w*)\}", formatted, sql)


def with_macros(sql, since, until, interval_s):
    """The plugin's part. It leaves alone what it does not know."""
    macros = {"fromTime": f"toDateTime({since})", "toTime": f"toDateTime({until})", "interval_s": interval_s}
    return re.sub(r"\$__(\w+)", lambda macro: str(macros.get(macro[1], macro[0])), sql)
