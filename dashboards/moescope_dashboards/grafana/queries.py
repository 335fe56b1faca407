"""The catalogue's queries, as the ClickHouse plugin takes them.

The plugin binds no parameters: Grafana pastes a variable's value into the SQL, and its SQL formats leave
backslashes unescaped. So values are pasted in URL-encoded, which leaves no quote or backslash, and ClickHouse
decodes them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import DataSourceRef

from moescope_dashboards.catalogue.types import PARAMETER, Annotation, Kind, Panel
from moescope_schema import sql

PLUGIN = "grafana-clickhouse-datasource"
DATA_SOURCE_UID = "moescope"
DATA_SOURCE = DataSourceRef(PLUGIN, DATA_SOURCE_UID)
MACROS = {
    "since": "toUnixTimestamp($__fromTime)",
    "until": "toUnixTimestamp($__toTime)",
    "step_s": "toUInt32($__interval_s)",
}
NO_VALUES = "CAST([], 'Array(String)')"  # ClickHouse does not take emptyArrayString() for a constant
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


def panel_query(panel: Panel, variables: Collection[str]) -> SqlQuery:
    text = _within(RESHAPING[panel.kind], panel.sql) if panel.kind in RESHAPING else panel.sql
    return SqlQuery(with_variables(text, variables), is_series=panel.kind == Kind.SERIES)


def annotation_query(annotation: Annotation, variables: Collection[str]) -> SqlQuery:
    return SqlQuery(with_variables(_within("grafana/annotation", annotation.sql), variables))


def with_variables(text: str, variables: Collection[str]) -> str:
    """Each parameter becomes a constant expression. One with no variable gets its empty value."""

    def expression(name: str, type_name: str) -> str:
        if name in MACROS:
            return MACROS[name]
        if type_name == "String":
            return f"decodeURLComponent('${{{name}:percentencode}}')" if name in variables else "''"
        return _chosen_values(name) if name in variables else NO_VALUES

    return PARAMETER.sub(lambda parameter: expression(*parameter.groups()), text)


def _chosen_values(name: str) -> str:
    """From `var-name=a&var-name=b`. No label holds a line break, so that can part them once decoded."""
    pairs = f"${{{name}:queryparam}}"
    lines = f"decodeURLComponent(replaceAll('&{pairs}', '&var-{name}=', '%0A'))"
    return f"if('{pairs}' = 'var-{name}=$__all', {NO_VALUES}, arrayPopFront(splitByChar('\\n', {lines})))"


def _within(outer: str, inner: str) -> str:
    return sql.query(outer).replace("catalogue_query", f"(\n{inner}\n)")
