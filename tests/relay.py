"""An OTLP server in front of the real collector. It keeps each request, and fails in chosen ways."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc

from support import PROTOBUF


class Seen(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Tls(NamedTuple):
    """Files. With `client_ca`, clients need a certificate too."""

    certificate: object
    key: object
    client_ca: object = None


class Relay:
    """Plays its `script`, an action per request, and then does `otherwise`.

    An action is "pass", "lose the reply", "hang", or a reply: bytes, or a status and its detail.
    """

    def __init__(self, collector):
        self.script, self.otherwise, self.requests = [], "pass", []
        self.stopping = threading.Event()
        self._collector = collector

    def answer(self, request):
        """None drops the request."""
        action = self.script.pop(0) if self.script else self.otherwise
        self.requests.append(request)
        if action == "hang":
            self.stopping.wait()
            return None
        if action not in ("pass", "lose the reply"):
            return action
        if "metrics" in request.path.lower():
            return b""
        reply = self._collector.http.post("/v1/logs", content=request.body, headers=PROTOBUF)
        assert reply.status_code == 200
        return reply.content if action == "pass" else None


@contextmanager
def running_relay(collector, protocol, tls=None):
    relay = Relay(collector)
    with {"http": _http_server, "grpc": _grpc_server}[protocol](relay, tls) as port:
        relay.address = f"127.0.0.1:{port}"
        relay.url = f"{protocol}{'s' if tls else ''}://{relay.address}"
        try:
            yield relay
        finally:
            relay.stopping.set()


@contextmanager
def _http_server(relay, tls):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = {name.lower(): value for name, value in self.headers.items()}
            if (reply := relay.answer(Seen(self.path, headers, body))) is not None:
                status, content = (200, reply) if isinstance(reply, bytes) else reply
                self.send_response(status)
                self.send_header("content-length", len(content))
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            if tls.client_ca:
                context.load_verify_locations(tls.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def _grpc_server(relay, tls):
    class Handler(grpc.GenericRpcHandler):
        def service(self, call):
            def export(body, context):
                reply = relay.answer(Seen(call.method, dict(call.invocation_metadata), body))
                if isinstance(reply, bytes):
                    return reply
                code, trailers = reply or (grpc.StatusCode.UNAVAILABLE, ())
                context.set_trailing_metadata(trailers)
                return context.abort(code, "the relay says no")

            return grpc.unary_unary_rpc_method_handler(export)

    with ThreadPoolExecutor(8) as workers:
        server = grpc.server(workers, [Handler()])
        if tls:
            client_ca = tls.client_ca and tls.client_ca.read_bytes()
            identity = [(tls.key.read_bytes(), tls.certificate.read_bytes())]
            credentials = grpc.ssl_server_credentials(identity, client_ca, bool(client_ca))
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(0).wait()
