"""`moescope grafana push` through the real grafana-client, to a stand-in for Grafana's API or a real one."""

import base64
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from grafana import COMMITTED, option, queries, with_variables
from manual import example, shell
from support import free_port, moescope, only_message

LIBRARY = Path(sys.prefix) / "grafana-client"  # where `make setup` keeps it from replacing urllib3
TOKEN, PASSWORD, CLICKHOUSE_PASSWORD = "glsa_secret", "pässword✓", "reader's secret"
LOGINS = (f"Bearer {TOKEN}", f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}")
CLICKHOUSE = ("--clickhouse", "clickhouse://grafana@db/telemetry")
SOURCE = "/api/datasources/uid/moescope"


class Handler(BaseHTTPRequestHandler):
    """It keeps what it is sent by path. The server's `answers` override any (method, path)."""

    def serve(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
        request = (self.command, self.path.removeprefix("/grafana"))
        self.server.organisations.add(self.headers["x-grafana-org-id"])
        status, answer = self.server.answers.get(request) or self.answer(*request, body)
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("content-type", "text/html" if isinstance(answer, str) else "application/json")
        self.send_header("content-length", len(content))
        self.send_header("location", "/login")
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = serve

    def answer(self, method, path, body):
        stored = self.server.stored
        if self.headers["authorization"] not in LOGINS:
            return 401, {"message": "Invalid API key"}
        if method == "GET":
            visible = {key: value for key, value in stored.get(path, {}).items() if key != "secureJsonData"}
            return (200, visible) if visible else (404, {"message": "Not found"})
        if path == "/api/ds/query":
            return 200, {"results": {"A": {"status": 200, "frames": []}}}
        if method == "PUT":
            stored[path] = body | {"secureJsonData": stored[path]["secureJsonData"] | body["secureJsonData"]}
        elif path == "/api/dashboards/db":
            if f"/api/folders/{body['folderUid']}" not in stored:
                return 400, {"message": "folder not found"}
            if (place := f"/api/dashboards/uid/{body['dashboard']['uid']}") in stored and not body[
                "overwrite"
            ]:
                return 412, {"message": "The dashboard has been changed by someone else"}
            stored[place] = body
        elif (place := f"{path}{'/uid' if 'datasources' in path else ''}/{body['uid']}") in stored:
            return 409, {"message": "already exists"}
        else:
            stored[place] = body
        return 200, {"status": "success"}

    def log_message(self, *_):
        pass


@pytest.fixture
def grafana():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/grafana"
        server.answers, server.organisations = {}, set()
        server.stored = {
            "/api/frontend/settings": {"buildInfo": {"version": "13.2.4"}},
            "/api/plugins/grafana-clickhouse-datasource/settings": {"type": "datasource"},
            f"{SOURCE}/health": {"status": "OK"},
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def with_library():
    """The variables for a command that needs grafana-client, and must not see the user's own Grafana."""
    if not LIBRARY.exists():
        pytest.skip("needs grafana-client, which `make setup` installs")
    unset = {name: "" for name in os.environ if name.startswith("GRAFANA_")}
    return unset | {"PYTHONPATH": os.pathsep.join([*sys.path, str(LIBRARY)])}


def run_push(data, *arguments, **variables):
    return moescope(data, "grafana", "push", *arguments, **with_library() | variables)


@pytest.fixture
def push(grafana, tmp_path):
    def push(*arguments, **variables):
        usual = {
            "GRAFANA_URL": grafana.url,
            "GRAFANA_TOKEN": TOKEN,
            "GRAFANA_CLICKHOUSE_PASSWORD": CLICKHOUSE_PASSWORD,
        }
        result = run_push(tmp_path, *arguments, **usual | variables)
        assert not any(
            each in result.stdout + result.stderr for each in (TOKEN, PASSWORD, CLICKHOUSE_PASSWORD)
        )
        return result

    return push


def actions(result):
    assert (result.returncode, result.stderr) == (0, "")
    return [step["action"] for step in json.loads(result.stdout)]


def test_it_installs_everything_and_can_be_repeated(grafana, push):
    saved = ["saved"] * len(COMMITTED)
    assert actions(push(*CLICKHOUSE, "--json")) == ["created", "created", *saved]
    assert grafana.stored[SOURCE]["secureJsonData"] == {"password": CLICKHOUSE_PASSWORD}
    assert grafana.stored[SOURCE]["jsonData"] == {
        "host": "db",
        "port": 9000,
        "protocol": "native",
        "secure": False,
        "username": "grafana",
        "defaultDatabase": "telemetry",
    }
    for dashboard in COMMITTED.values():
        assert grafana.stored[f"/api/dashboards/uid/{dashboard['uid']}"]["dashboard"] == dashboard
    first = json.dumps(grafana.stored)
    assert actions(push(*CLICKHOUSE, "--json")) == ["updated", "kept", *saved]
    assert actions(push("--json", GRAFANA_CLICKHOUSE_PASSWORD="")) == ["kept", "kept", *saved]
    assert json.dumps(grafana.stored) == first


def test_the_manuals_push_runs(grafana, tmp_path):
    (tmp_path / "token.txt").write_text(f"{TOKEN}\n")
    (tmp_path / "password.txt").write_text(f"{CLICKHOUSE_PASSWORD}\n")
    script = example("dashboards", "sh", "https://grafana.example.com")
    shell(script.replace("https://grafana.example.com", grafana.url), tmp_path, tmp_path, **with_library())
    assert grafana.stored[SOURCE]["secureJsonData"] == {"password": CLICKHOUSE_PASSWORD}
    assert "/api/dashboards/uid/moescope-overview" in grafana.stored


def test_an_update_keeps_what_was_set_in_grafana(grafana, push):
    push(*CLICKHOUSE)
    grafana.stored[SOURCE]["jsonData"]["tlsAuthWithCACert"] = True
    result = push("--clickhouse", "https://reader@[::1]", GRAFANA_CLICKHOUSE_PASSWORD="")
    assert f"Saved dashboard Overview: {grafana.url}/d/moescope-overview\n" in result.stdout
    expected = {"host": "[::1]", "port": 8443, "protocol": "http", "secure": True, "tlsAuthWithCACert": True}
    assert grafana.stored[SOURCE]["jsonData"].items() >= expected.items()
    assert grafana.stored[SOURCE]["secureJsonData"] == {"password": CLICKHOUSE_PASSWORD}


def test_secrets_from_files_another_folder_and_an_older_grafana(grafana, push, tmp_path):
    grafana.stored["/api/frontend/settings"]["buildInfo"]["version"] = "12.4.0"
    grafana.answers["GET", "/api/folders/ml"] = (403, {"message": "Access denied"})
    variables = {"GRAFANA_TOKEN": ""}
    for name, secret in (
        ("GRAFANA_PASSWORD", PASSWORD),
        ("GRAFANA_CLICKHOUSE_PASSWORD", CLICKHOUSE_PASSWORD),
    ):
        (tmp_path / name).write_text(f"{secret}\r\n", "utf-8-sig")
        variables |= {name: "", f"{name}_FILE": str(tmp_path / name)}
    assert "saved" in actions(push(*CLICKHOUSE, "--folder", "ml", "--org", "7", "--json", **variables))
    assert grafana.stored[SOURCE]["secureJsonData"] == {"password": CLICKHOUSE_PASSWORD}
    assert grafana.stored["/api/dashboards/uid/moescope-overview"]["folderUid"] == "ml"
    assert grafana.organisations == {"7"}
    assert "palette-colorblind" not in json.dumps(grafana.stored)


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        ((), {}, "The first push needs --clickhouse"),
        (CLICKHOUSE, {"GRAFANA_TOKEN": ""}, "Set GRAFANA_TOKEN"),
        (CLICKHOUSE, {"GRAFANA_TOKEN": "wrong"}, "HTTP 401 (Invalid API key). Check GRAFANA_TOKEN"),
        (CLICKHOUSE, {"GRAFANA_TOKEN": f"{TOKEN}\nmore"}, "one line of printable ASCII"),
        (CLICKHOUSE, {"GRAFANA_URL": f"http://admin:{TOKEN}@127.0.0.1"}, "with no user or password"),
        (("--clickhouse", f"clickhouse://grafana:{TOKEN}@db"), {}, "must not hold a password"),
        (("--clickhouse", "db:9000"), {}, "--clickhouse must look like"),
        ((*CLICKHOUSE, "--folder", "../x"), {}, "--folder must be"),
    ],
)
def test_wrong_input_gets_one_message_and_changes_nothing(grafana, push, arguments, variables, expected):
    before = json.dumps(grafana.stored)
    assert expected in only_message(push(*arguments, **variables))
    assert json.dumps(grafana.stored) == before


@pytest.mark.parametrize(
    ("request_line", "status", "answer", "expected"),
    [
        ("GET /api/frontend/settings", 200, "<html>", "does not answer as Grafana does"),
        ("GET /api/frontend/settings", 302, "", "redirects"),
        ("GET /api/plugins/grafana-clickhouse-datasource/settings", 404, {}, "lacks the plugin"),
        (f"GET {SOURCE}", 200, {"type": "prometheus"}, "is not ClickHouse"),
        (f"GET {SOURCE}", 200, {"type": "grafana-clickhouse-datasource", "readOnly": True}, "from a file"),
        ("POST /api/datasources", 403, {"message": "Permission denied"}, "needs the Admin role"),
        (
            f"GET {SOURCE}/health",
            400,
            {"message": f"bad\x1b[2J\n{CLICKHOUSE_PASSWORD}"},
            "(bad\ufffd[2J ***)",
        ),
        (
            "POST /api/ds/query",
            400,
            {"results": {"A": {"error": "Unknown table"}}},
            "(Unknown table). Start a",
        ),
        ("POST /api/ds/query", 207, {"results": {"A": {"error": "readonly mode"}}}, "(readonly mode)"),
        ("POST /api/dashboards/db", 400, {"message": "Cannot save provisioned dashboard"}, "takes no push"),
        ("POST /api/dashboards/db", 502, "<html>", "Cannot save the dashboard Overview"),
    ],
)
def test_each_refusal_is_explained(grafana, push, request_line, status, answer, expected):
    grafana.answers[tuple(request_line.split())] = (status, answer)
    assert expected in only_message(push(*CLICKHOUSE))


def test_no_grafana_at_the_address(push):
    assert "Connection refused" in only_message(push("--url", f"http://127.0.0.1:{free_port()}"))


def test_without_the_extra_it_says_what_to_install(grafana, tmp_path):
    result = moescope(tmp_path, "grafana", "push", "--url", grafana.url)
    assert "moescope[grafana]" in only_message(result)


@pytest.mark.skipif(not os.environ.get("TEST_GRAFANA_URL"), reason="needs TEST_GRAFANA_URL")
def test_a_real_grafana_has_the_dashboards_and_answers_every_query(tmp_path):
    """With TEST_GRAFANA_CLICKHOUSE_URL it pushes first. Without, they must be there, as in compose."""
    url = httpx.URL(os.environ["TEST_GRAFANA_URL"])
    clickhouse = httpx.URL(os.environ.get("TEST_GRAFANA_CLICKHOUSE_URL", ""))
    if clickhouse.host:
        variables = {
            "GRAFANA_URL": str(url.copy_with(userinfo=b"")),
            "GRAFANA_USER": url.username,
            "GRAFANA_PASSWORD": url.password,
            "GRAFANA_CLICKHOUSE_URL": str(clickhouse.copy_with(username=clickhouse.username, password="")),
            "GRAFANA_CLICKHOUSE_PASSWORD": clickhouse.password,
        }
        for _ in range(2):
            assert "saved" in actions(run_push(tmp_path, "--json", **variables))
    with httpx.Client(
        base_url=url.copy_with(userinfo=b""), auth=(url.username, url.password), timeout=90
    ) as http:
        for dashboard in COMMITTED.values():
            stored = (
                http.get(f"/api/dashboards/uid/{dashboard['uid']}").raise_for_status().json()["dashboard"]
            )
            assert len(stored["panels"]) == len(dashboard["panels"])
            plain = dashboard["annotations"]["list"][0]["target"]
            for _, holder, sql in queries(dashboard):
                query = holder.get("targets", [plain])[0] | {
                    "rawSql": with_variables(sql, dashboard, {"model": option("a\\")})
                }
                answer = http.post("/api/ds/query", json={"from": "now-1h", "to": "now", "queries": [query]})
                assert answer.status_code == 200, answer.text
                assert not answer.json()["results"]["A"].get("error")
