"""Starts and stops a collector."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import uvicorn
from fastapi import FastAPI

from moescope_collector.alerts.service import running_alerts
from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.cache.service import running_cache
from moescope_collector.data_folder import DataFolder, ensure_token
from moescope_collector.errors import UserError
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store
from moescope_schema.addresses import DEFAULT_HOST, is_loopback, root_cause

LOOPBACK_OF = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}
GRACE_S = 12  # for requests under way at shutdown, on each port in turn
KEEP_ALIVE_S = 75  # longer than a window, or every engine would connect again for each


@contextmanager
def running_collector(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Serves from background threads, and yields the HTTP and gRPC URLs. Port 0 takes any free one."""
    folder = DataFolder(settings.data)
    stopping = threading.Event()
    with ExitStack() as stack:  # it unwinds from the bottom, so /readyz answers while gRPC drains
        stack.enter_context(folder.claim())
        listener = stack.enter_context(_listen(settings.host, settings.port, "--port"))
        access = _access(settings, folder, host=listener.getsockname()[0])
        store = stack.enter_context(closing(_open_store(settings, folder)))
        url, grpc_url = _url_of(listener, "http"), None
        cache = stack.enter_context(running_cache(store, settings))
        stack.enter_context(running_alerts(store, settings, url))
        app = create_app(store, access, stopping, settings, cache)
        stack.enter_context(_running_http(app, listener, store))
        if settings.grpc_port is not None:
            from moescope_collector.api.grpc_ingest import running_grpc

            # gRPC does not say why it cannot bind, so a socket of ours tries the port first.
            with _listen(settings.host, settings.grpc_port, "--grpc-port") as trial:
                address, grpc_url = trial.getsockname()[:2], _url_of(trial, "grpc")
            stack.enter_context(running_grpc(store, access, _join(*address), GRACE_S))
        stack.enter_context(folder.announce(url))
        stack.callback(stopping.set)
        yield url, grpc_url


@contextmanager
def _running_http(app: FastAPI, listener: socket.socket, store: Store) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=GRACE_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="moescope-http")
    thread.start()  # the socket already listens, so clients queue until the server takes them
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(0.5)
        while thread.is_alive():  # again and again, since a request may have more queries to start
            store.cancel_reads()
            thread.join(0.5)


def _open_store(settings: Settings, folder: DataFolder) -> Store:
    server_url = settings.clickhouse_url.get_secret_value() if settings.clickhouse_url else None
    return Store.open(
        server_url, folder.clickhouse, settings.clickhouse_cluster, settings.raw_days, settings.rollup_days
    )


def _access(settings: Settings, folder: DataFolder, host: str) -> Access:
    owner, ingest = (
        given.get_secret_value() if given else ensure_token(file)
        for given, file in (
            (settings.token, folder.owner_token),
            (settings.ingest_token, folder.ingest_token),
        )
    )
    if owner == ingest:
        raise UserError(
            "The owner's token (MOESCOPE_TOKEN, or `token` in the config file) is the ingest token, which "
            "would let every engine run SQL. Unset or change it here."
        )
    return Access(owner, ingest, on_loopback=is_loopback(host))


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:  # the second for a name that is no host name
        cause = root_cause(error).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host} port {port}: {cause}. See --host and {option}.") from None
    # Accepted sockets inherit this. Without it, each reply on a kept-alive connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket, scheme: str) -> str:
    return url_for(scheme, *listener.getsockname()[:2])


def url_for(scheme: str, host: str, port: int) -> str:
    """Where this machine reaches what listens on that host and port."""
    return f"{scheme}://{_join(LOOPBACK_OF.get(host, host), port)}"


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
