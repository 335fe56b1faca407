"""OTLP over HTTP."""

import gzip
import http.client
import zlib
from collections.abc import Callable
from functools import cached_property, partial
from http import HTTPStatus
from urllib.parse import urlsplit

import requests
import urllib3
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from requests.adapters import HTTPAdapter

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
        self._destination = destination
        self._adapter = HTTPAdapter()

    def send(self, request: bytes) -> bytes:
        if compress := COMPRESSORS.get(self._destination.compression):
            request = compress(request)
        try:
            reply = self._post(body=request)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise NotDeliveredError(_explain(error)) from None
        if HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES:
            return reply.data
        try:
            message = Status.FromString(reply.data).message
        except DecodeError:
            message = ""
        raise ERRORS.get(reply.status, NotDeliveredError)(f"HTTP {reply.status}: {message or reply.reason}")

    def close(self) -> None:
        self._adapter.close()

    @cached_property
    def _post(self) -> "Callable[..., urllib3.BaseHTTPResponse]":
        """requests chooses the proxy and the CA bundle, once. Sending through it would double the cost."""
        to = self._destination
        with requests.Session() as session:
            settings = session.merge_environment_settings(to.url, {}, None, to.ca_file or None, None)
        verify = settings["verify"]
        proxies = {} if is_loopback(urlsplit(to.url).hostname) else settings["proxies"]
        certificate = to.client_certificate_file
        identity = (certificate, to.client_key_file or certificate) if certificate else None

        template = requests.Request("POST", to.url).prepare()
        pool = self._adapter.get_connection_with_tls_context(template, verify, proxies, identity)
        self._adapter.cert_verify(pool, to.url, verify, identity)
        headers = {"user-agent": "moescope"} | to.headers | {"content-type": "application/x-protobuf"}
        if to.compression:
            headers["content-encoding"] = to.compression
        return partial(
            pool.urlopen,
            "POST",
            self._adapter.request_url(template, proxies),
            headers=headers,
            timeout=urllib3.Timeout(to.timeout_s),
            retries=False,
            redirect=False,
            assert_same_host=False,  # through a proxy, it is not
        )


def _explain(error: Exception) -> str:
    if type(error.args[-1]) is http.client.BadStatusLine:
        return "the reply is not HTTP; for a gRPC port, use a grpc:// address"
    return root_cause(error)
