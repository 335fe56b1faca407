"""Starts and stops a collector."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from ipaddress import ip_address

import uvicorn

from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.data_folder import DataFolder, ensure_token
from moescope_collector.errors import UserError
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store
from moescope_schema.addresses import DEFAULT_HOST, is_loopback

GRACE_S = 20  # for requests under way at shutdown
KEEP_ALIVE_S = 75  # longer than a window, or every engine would connect again for each


@contextmanager
def running_collector(
    settings: Settings, host: str, port: int, grpc_port: int | None = None
) -> Iterator[tuple[str, str | None]]:
    """Serves from background threads, and yields the HTTP and gRPC URLs. Port 0 takes any free one."""
    folder = DataFolder(settings.data)
    server_url = settings.clickhouse_url.get_secret_value() if settings.clickhouse_url else None
    with (
        folder.claim(),
        _listen(host, port, "--port") as listener,
        closing(Store.open(server_url, folder.clickhouse)) as store,
        ExitStack() as receivers,
    ):
        access = _access(settings, folder, host=listener.getsockname()[0])
        grpc_url = None
        if grpc_port is not None:
            from moescope_collector.api.grpc_ingest import running_grpc

            # gRPC does not say why it cannot bind, so a socket of ours tries the port first.
            with _listen(host, grpc_port, "--grpc-port") as trial:
                address, grpc_url = trial.getsockname()[:2], _url_of(trial, "grpc")
            receivers.enter_context(running_grpc(store, access, _join(*address), GRACE_S))
        config = uvicorn.Config(
            create_app(store, access),
            log_config=None,
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=GRACE_S,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="moescope-http")
        url = _url_of(listener, "http")
        thread.start()  # the socket already listens, so clients queue until the server takes them
        try:
            with folder.announce(url):
                yield url, grpc_url
        finally:
            server.should_exit = True
            store.cancel_reads()
            thread.join()


def _access(settings: Settings, folder: DataFolder, host: str) -> Access:
    owner = settings.token.get_secret_value() if settings.token else ensure_token(folder.owner_token)
    if owner == (ingest := ensure_token(folder.ingest_token)):
        raise UserError(
            "MOESCOPE_TOKEN is the ingest token, which would let every engine run SQL. Unset it here."
        )
    return Access(owner, ingest, on_loopback=is_loopback(host))


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host} port {port}: {cause}. See --host and {option}.") from None
    # Accepted sockets inherit this. Without it, each reply on a kept-alive connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket, scheme: str) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.is_unspecified:
        host = DEFAULT_HOST if address.version == 4 else "::1"
    return f"{scheme}://{_join(host, port)}"


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
