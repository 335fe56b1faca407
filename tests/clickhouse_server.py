"""ClickHouse's HTTP interface over chdb, as much of it as clickhouse-connect uses, with faults on request."""

import email.policy
import re
import threading
from contextlib import closing, contextmanager
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import NamedTemporaryFile
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

NOT_SETTINGS = ("query_id", "wait_end_of_query", "client_protocol_version", "session_id")


@contextmanager
def clickhouse_server(path):
    """Each `(pattern, fault)` in its `faults` strikes the next statement that matches, once.

    "refuse" fails it, "lose the reply" runs it and hangs up, and a function is called before it runs.
    """
    with closing(Session(str(path))), ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.faults, server.statements, server.is_down = path, [], [], False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        statement, data, fields = self.read_request()
        self.server.statements.append(statement)
        fault = next((each for each in self.server.faults if re.search(each[0], statement)), ("", None))
        if fault[1]:
            self.server.faults.remove(fault)
        if self.server.is_down:
            return
        if callable(fault[1]):
            fault[1]()
        try:
            if fault[1] == "refuse":
                raise RuntimeError("Code: 252. DB::Exception: Too many parts. (TOO_MANY_PARTS)")
            result = self.run(statement, data, fields)
        except RuntimeError as error:
            code = re.search(r"Code: (\d+)", str(error))[1]
            self.reply(500, str(error).encode(), {"X-ClickHouse-Exception-Code": code})
        else:
            if fault[1] != "lose the reply":
                self.reply(200, result, {})

    def read_request(self):
        fields = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if self.headers["transfer-encoding"]:
            self.rfile.readline()
        if (content_type := self.headers["content-type"] or "").startswith("multipart/"):
            form = BytesParser(policy=email.policy.HTTP).parsebytes(
                f"Content-Type: {content_type}\r\n\r\n".encode() + body
            )
            for part in form.iter_parts():
                fields[part.get_param("name", header="content-disposition")] = part.get_payload(
                    decode=True
                ).decode()
            body = b""
        if "query" in fields:
            return fields.pop("query"), body, fields
        if match := re.match(rb"(INSERT INTO \S+ +FORMAT \w+)\n", body):
            return match[1].decode(), body[match.end() :], fields
        return body.decode(), b"", fields

    def run(self, statement, data, fields):
        parameters = {name[6:]: fields.pop(name) for name in list(fields) if name.startswith("param_")}
        output = re.search(r"FORMAT (\w+)\s*$", statement)
        with closing(Session(str(self.server.folder))) as session, NamedTemporaryFile() as file:
            session.query(f"USE `{fields.pop('database', 'default')}`")
            if settings := [
                f"{name} = '{value}'" for name, value in fields.items() if name not in NOT_SETTINGS
            ]:
                session.query(f"SET {', '.join(settings)}")
            if data:
                file.write(data)
                file.flush()
                statement = statement.replace(" FORMAT ", f" FROM INFILE '{file.name}' FORMAT ")
            return session.query(statement, output[1] if output else "TSV", params=parameters).bytes()

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
