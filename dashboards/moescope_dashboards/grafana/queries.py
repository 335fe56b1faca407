"""The catalogue's queries, as the ClickHouse plugin takes them.

The plugin binds no parameters: Grafana pastes a variable's value into the SQL. Its `sqlstring` format escapes
quotes, but neither a backslash nor the dollar that starts a macro. So lists and links offer each label with
those two escaped already. What is typed has no such source, and is pasted URL-encoded.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import DataSourceRef

from moescope_dashboards.catalogue.filters import FILTERS
from moescope_dashboards.catalogue.types import PARAMETER, Annotation, Filter, Kind, Panel
from moescope_schema import sql

PLUGIN = "grafana-clickhouse-datasource"
DATA_SOURCE_UID = "moescope"
DATA_SOURCE = DataSourceRef(PLUGIN, DATA_SOURCE_UID)
MACROS = {
    "since": "toUnixTimestamp($__fromTime)",
    "until": "toUnixTimestamp($__toTime)",
    "step_s": "toUInt32($__interval_s)",
}
ALL_VALUE = "/* all */"  # pasted unformatted, so the list is empty. A list of the options might lack some.
TYPED = {each.name for each in FILTERS if each.is_typed}
# For the kinds whose result Grafana needs in another shape.
RESHAPING = {
    Kind.SERIES: "grafana/series",
    Kind.HEATMAP: "grafana/heatmap",
    Kind.TIME_HEATMAP: "grafana/time_heatmap",
}


@dataclass(frozen=True)
class SqlQuery(Dataquery, Builder[Dataquery]):
    sql: str
    is_series: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "refId": "A",
            "datasource": DATA_SOURCE.to_json(),
            "editorType": "sql",
            "pluginVersion": "4.20.0",  # without one, the editor takes the query for an old kind
            "format": 0 if self.is_series else 1,
            "queryType": "timeseries" if self.is_series else "table",
            "rawSql": self.sql,
        }

    def build(self) -> "SqlQuery":
        """It is its own builder."""
        return self


def escaped_columns(panel: Panel) -> dict[str, str]:
    """By filter, the column that is added to a table for its link to set that filter from."""
    names = panel.link.sets.keys() - TYPED - {"layer", "view"} if panel.link else ()
    return {name: f"escaped_{name}" for name in sorted(names)}


def panel_query(panel: Panel, variables: Collection[str]) -> SqlQuery:
    text = _within(sql.query(RESHAPING[panel.kind]), panel.sql) if panel.kind in RESHAPING else panel.sql
    if panel.link:
        for name, column in escaped_columns(panel).items():
            text = _with_escaped(text, panel.link.sets[name], column)
    return SqlQuery(with_variables(text, variables), is_series=panel.kind == Kind.SERIES)


def annotation_query(annotation: Annotation, variables: Collection[str]) -> SqlQuery:
    return SqlQuery(with_variables(_within(sql.query("grafana/annotation"), annotation.sql), variables))


def variable_query(of: Filter, variables: Collection[str]) -> str:
    options = _with_escaped(of.sql, "value", "escaped")
    return with_variables(_within(sql.query("grafana/options"), options), variables)


def with_variables(text: str, variables: Collection[str]) -> str:
    """Each parameter becomes a constant expression. One with no variable gets its empty value."""

    def expression(name: str, type_name: str) -> str:
        if name in MACROS:
            return MACROS[name]
        if name in TYPED and name in variables:
            return f"decodeURLComponent('${{{name}:percentencode}}')"
        quoted = f"${{{name}:sqlstring}}" if name in variables else ""
        return (quoted or "''") if type_name == "String" else f"CAST([{quoted}], '{type_name}')"

    return PARAMETER.sub(lambda parameter: expression(*parameter.groups()), text)


def _with_escaped(inner: str, column: str, name: str) -> str:
    return _within(sql.query("grafana/escaped").format(column=column, name=name), inner)


def _within(outer: str, inner: str) -> str:
    return outer.replace("catalogue_query", f"(\n{inner}\n)")
