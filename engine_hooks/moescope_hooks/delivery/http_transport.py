"""OTLP over HTTP."""

import gzip
import zlib
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.client import BadStatusLine
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from urllib3 import HTTPConnectionPool
from urllib3.exceptions import HTTPError

from moescope_hooks.delivery.destination import Destination
from moescope_hooks.delivery.transport import NotDeliveredError, NotServedError, RejectedError
from moescope_schema.addresses import is_loopback, root_cause

COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {  # the higher levels gain little on packed numbers
    "gzip": partial(gzip.compress, compresslevel=1, mtime=0),
    "deflate": partial(zlib.compress, level=1),
}
ERRORS: dict[int, type[Exception]] = {
    HTTPStatus.BAD_REQUEST: RejectedError,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: RejectedError,
    HTTPStatus.NOT_FOUND: NotServedError,
}


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = to = destination
        self._route: tuple[HTTPConnectionPool, str] | None = None
        self._headers = {"user-agent": "moescope"} | to.headers | {"content-type": "application/x-protobuf"}
        if to.compression:
            self._headers["content-encoding"] = to.compression

    def send(self, request: bytes) -> bytes:
        to = self._destination
        if compress := COMPRESSORS.get(to.compression):
            request = compress(request)
        try:
            self._route = pool, target = self._route or _find_route(to)
            reply = pool.urlopen(
                "POST",
                target,
                request,
                self._headers,
                retries=False,
                redirect=False,
                assert_same_host=False,  # the pool may be a proxy's
                timeout=to.timeout_s,
            )
        except (OSError, HTTPError) as error:
            raise NotDeliveredError(_explain(error)) from None
        if HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES:
            return reply.data
        try:
            message = Status.FromString(reply.data).message
        except DecodeError:
            message = ""
        raise ERRORS.get(reply.status, NotDeliveredError)(f"HTTP {reply.status}: {message or reply.reason}")

    def close(self) -> None:
        if self._route:
            self._route[0].close()


def _find_route(to: Destination) -> tuple[HTTPConnectionPool, str]:
    """A pool with requests' handling of proxies and certificates, and the target to ask it for.

    Posting through requests itself would add half to a window's CPU time.
    """
    adapter, post = requests.adapters.HTTPAdapter(), requests.Request("POST", to.url).prepare()
    settings = requests.Session().merge_environment_settings(to.url, {}, None, to.ca_file or True, None)
    proxies = {} if is_loopback(urlsplit(to.url).hostname) else settings["proxies"]
    pool = adapter.get_connection_with_tls_context(post, settings["verify"], proxies, to.client_identity)
    adapter.cert_verify(pool, to.url, settings["verify"], to.client_identity)
    return pool, adapter.request_url(post, proxies)


def _explain(error: Exception) -> str:
    if type(error.__cause__ or error.__context__) is BadStatusLine:
        return "the reply is not HTTP; for a gRPC port, use a grpc:// address"
    return root_cause(error)
