"""The two ways to an HTTP server. Both raise OSError or HTTPException, and follow no redirect."""

import os
import ssl
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import requests
from urllib3.util import wait_for_read

from moescope_hooks.delivery.destination import Destination
from moescope_schema.addresses import is_loopback


class Reply(NamedTuple):
    status: int
    reason: str
    content: bytes


def choose_route(to: Destination) -> "Direct | Proxied":
    proxies = requests.utils.get_environ_proxies(to.url)
    if not is_loopback(urlsplit(to.url).hostname) and requests.utils.select_proxy(to.url, proxies):
        return Proxied(to, proxies)
    return Direct(to)


class Direct:
    """One kept-alive connection. It does without requests, which would be most of a window's CPU time."""

    def __init__(self, to: Destination) -> None:
        parts = urlsplit(to.url)
        self._target = requests.utils.requote_uri(parts._replace(scheme="", netloc="").geturl() or "/")
        self._connection = (
            HTTPSConnection(parts.netloc, timeout=to.timeout_s, context=_tls_context(to))
            if parts.scheme == "https"
            else HTTPConnection(parts.netloc, timeout=to.timeout_s)
        )

    def post(self, body: bytes, headers: dict[str, str]) -> Reply:
        connection = self._connection
        if connection.sock is None or wait_for_read(connection.sock, timeout=0):  # the server has hung up
            connection.close()
            connection.connect()
        with suppress(ConnectionError):  # a server may refuse a request before it has read it all
            connection.request("POST", self._target, body, headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.reason, reply.read())

    def close(self) -> None:
        self._connection.close()


class Proxied:
    def __init__(self, to: Destination, proxies: dict[str, str]) -> None:
        self._to = to
        self._session = session = requests.Session()
        session.trust_env = False  # or a .netrc would replace the token
        session.proxies, session.verify, session.cert = proxies, _ca_bundle(to), to.client_identity

    def post(self, body: bytes, headers: dict[str, str]) -> Reply:
        to = self._to
        reply = self._session.post(to.url, body, headers=headers, timeout=to.timeout_s, allow_redirects=False)
        return Reply(reply.status_code, reply.reason, reply.content)

    def close(self) -> None:
        self._session.close()


def _ca_bundle(to: Destination) -> str:
    """A file or a folder, found as requests finds it."""
    variables = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return to.ca_file or variables or requests.utils.DEFAULT_CA_BUNDLE_PATH


def _tls_context(to: Destination) -> ssl.SSLContext:
    bundle = _ca_bundle(to)
    for file in (bundle, *(to.client_identity or ())):
        Path(file).stat()  # ssl's own error would not name the file
    is_folder = Path(bundle).is_dir()
    context = (
        ssl.create_default_context(capath=bundle) if is_folder else ssl.create_default_context(cafile=bundle)
    )
    if to.client_identity:
        context.load_cert_chain(*to.client_identity, password="")  # never prompt on the engine's terminal
    return context
