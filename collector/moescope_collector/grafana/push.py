"""The steps of a push. Each can be repeated, since everything has a fixed uid."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

from moescope_collector.errors import UserError
from moescope_collector.grafana.client import Grafana, RefusedError
from moescope_collector.grafana.data_source import EXAMPLE, connection, data_source
from moescope_dashboards.grafana.dashboards import dashboards
from moescope_dashboards.grafana.queries import DATA_SOURCE_UID, PLUGIN, SqlQuery
from moescope_schema import sql

UID = re.compile(r"[\w-]{1,40}", re.ASCII)


class Step(NamedTuple):
    action: str
    kind: str
    name: str
    url: str


def install(grafana: Grafana, clickhouse_url: str | None, folder: str) -> Iterator[Step]:
    """Yields each step when it is done."""
    if not UID.fullmatch(folder):
        raise UserError("--folder must be a folder's uid: up to 40 letters, digits, - and _.")
    settings = connection(clickhouse_url) if clickhouse_url else {}
    major = _major_version(grafana)
    _check_plugin(grafana)
    yield _install_data_source(grafana, settings)
    _check_data_source(grafana)
    yield _install_folder(grafana, folder)
    for dashboard in dashboards(major).values():
        yield _install_dashboard(grafana, dashboard, folder)


def _major_version(grafana: Grafana) -> int:
    """0 if Grafana hides it."""
    build = grafana.ask("log in", grafana.api.client.GET, "/frontend/settings").get("buildInfo")
    if not isinstance(build, dict):
        raise UserError(f"{grafana.url} does not answer as Grafana does. See --url.")
    major = str(build.get("version")).partition(".")[0]
    return int(major) if major.isdecimal() else 0


def _check_plugin(grafana: Grafana) -> None:
    if not grafana.find(
        "look for the ClickHouse plugin", grafana.api.client.GET, f"/plugins/{PLUGIN}/settings"
    ):
        raise UserError(
            f"Grafana lacks the plugin {PLUGIN}. Install it under Administration > Plugins, and push again."
        )


def _install_data_source(grafana: Grafana, settings: dict[str, Any]) -> Step:
    api, uid = grafana.api.datasource, DATA_SOURCE_UID
    existing = grafana.find("read the data source", api.get_datasource_by_uid, uid)
    if existing and existing.get("type") != PLUGIN:
        raise UserError(f"A data source that is not ClickHouse has the uid {uid}. Remove it, and push again.")
    if not existing and not settings:
        raise UserError(
            f"The first push needs --clickhouse, such as {EXAMPLE}. It must be the server in the collector's "
            "clickhouse_url: Grafana cannot read embedded ClickHouse."
        )
    wanted = data_source(existing, settings, grafana.clickhouse_password)
    if not existing:
        action = "created"
        grafana.ask("create the data source", api.create_datasource, wanted)
    elif settings or grafana.clickhouse_password:
        if existing.get("readOnly"):
            raise UserError(
                f"Grafana provisions the data source {uid} from a file. Change it there, or push with "
                "neither --clickhouse nor GRAFANA_CLICKHOUSE_PASSWORD."
            )
        action = "updated"
        grafana.ask("update the data source", api.update_datasource_by_uid, uid, wanted)
    else:
        action = "kept"
    return Step(action, "data source", uid, f"{grafana.url}/connections/datasources/edit/{uid}")


def _check_data_source(grafana: Grafana) -> None:
    """Grafana's own check only connects, so a query follows it, as a panel would send one."""
    query = {"from": "now-1h", "to": "now", "queries": [SqlQuery(sql.query("grafana/probe")).to_json()]}
    advice = "Check --clickhouse, which Grafana's server must reach, and GRAFANA_CLICKHOUSE_PASSWORD."
    try:
        grafana.ask("check the data source", grafana.api.datasource.health, DATA_SOURCE_UID)
        advice = "Start a collector on that database first, and set up the user as docs/dashboards.md says."
        answer = grafana.ask("query the data source", grafana.api.client.POST, "/ds/query", query)
        if not answer.get("results", {}).get("A", {}).get("error"):
            return
        reason = grafana.reason(answer)
    except RefusedError as error:
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise
        reason = error.reason
    raise UserError(f"Grafana cannot read ClickHouse ({reason}). {advice}")


def _install_folder(grafana: Grafana, uid: str) -> Step:
    api, action = grafana.api.folder, "kept"
    try:
        grafana.ask("read the folder", api.get_folder, uid)
    except RefusedError:  # for a missing one, 404, 403 or 500, by the role and Grafana's version
        action = "created"
        grafana.ask(f"create the folder {uid}", api.create_folder, uid, uid)
    return Step(action, "folder", uid, f"{grafana.url}/dashboards/f/{uid}")


def _install_dashboard(grafana: Grafana, dashboard: dict[str, Any], folder: str) -> Step:
    title = dashboard["title"]
    request = {
        "dashboard": dashboard,
        "folderUid": folder,
        "overwrite": True,
        "message": "moescope grafana push",
    }
    try:
        grafana.ask(f"save the dashboard {title}", grafana.api.dashboard.update_dashboard, request)
    except RefusedError as error:
        if "provisioned" not in error.reason:
            raise
        raise UserError(
            f"Grafana provisions the dashboard {title} from a file, as in docker compose, so it takes no "
            "push. Update the files from dashboards/grafana/ instead."
        ) from None
    return Step("saved", "dashboard", title, f"{grafana.url}/d/{dashboard['uid']}")
