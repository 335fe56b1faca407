"""Sends a window through OpenTelemetry's exporter, and finds out what became of it."""

import logging
import os
import threading
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import log_exporter
from opentelemetry.logs import LogRecord
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from moescope_schema import wire
from moescope_schema.addresses import DEFAULT_URL, LOGS_PATH, checked_url, is_loopback, root_cause
from moescope_schema.window import Window

SENDER_THREAD = "moescope-sender"

# The exporter logs every retry. The sender reports an outage once, and the application's own
# exporters, on other threads, keep their logs.
logging.getLogger(log_exporter.__name__).addFilter(lambda _: threading.current_thread().name != SENDER_THREAD)


class NotDeliveredError(Exception):
    """The window may or may not be stored. Sending it again is safe."""


class RejectedError(Exception):
    """The collector will never accept this window."""


def logs_url(endpoint: str | None) -> str:
    if not (base := endpoint or os.environ.get("MOESCOPE_URL")):
        if url := os.environ.get("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"):
            return checked_url(url)
        base = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or DEFAULT_URL
    return checked_url(base).removesuffix(LOGS_PATH) + LOGS_PATH


class WindowExporter:
    """Uses no global OpenTelemetry provider, so the application's own set-up is left alone."""

    def __init__(self, url: str) -> None:
        self._session = _WatchedSession()
        self._session.trust_env = not is_loopback(urlsplit(url).hostname)  # a proxy cannot reach our loopback
        token = os.environ.get("MOESCOPE_TOKEN", "").strip()
        headers = {"authorization": f"Bearer {token}"} if token else None
        self._exporter = log_exporter.OTLPLogExporter(url, headers=headers, session=self._session)
        self._resource = Resource.create()
        self._scope = InstrumentationScope("moescope")

    @property
    def last_problem(self) -> str:
        return self._session.problem

    def export(self, window: Window) -> None:
        """Returns once the collector has stored the window."""
        event = LogRecord(
            timestamp=window.end_ns,
            observed_timestamp=window.end_ns,
            event_name=wire.EVENT_NAME,
            body=wire.encode(window),
        )
        self._session.response = None
        self._exporter.export([ReadableLogRecord(event, self._resource, self._scope)])
        self._judge(self._session.response)

    def shutdown(self) -> None:
        """Also ends a retry that another thread is waiting on."""
        self._exporter.shutdown()

    def _judge(self, response: requests.Response | None) -> None:
        status = None if response is None else response.status_code
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
            raise RejectedError(self.last_problem)
        if response is None or not HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES:
            raise NotDeliveredError(self.last_problem)
        try:
            result = ExportLogsServiceResponse.FromString(response.content).partial_success
        except DecodeError:
            self._session.problem = "the reply is not OTLP"
            raise NotDeliveredError(self.last_problem) from None
        if result.rejected_log_records:
            raise RejectedError(result.error_message)


class _WatchedSession(requests.Session):
    """Keeps the last reply. The exporter hides it, and calls redirects and rejected records a success."""

    response: requests.Response | None = None
    problem = "no reply yet"

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        self.response = None
        try:
            self.response = response = super().send(request, **kwargs)
        except requests.RequestException as error:
            self.problem = root_cause(error)
            raise
        self.problem = "no reply yet" if response.status_code == HTTPStatus.OK else _describe(response)
        return response


def _describe(response: requests.Response) -> str:
    try:
        message = Status.FromString(response.content).message
    except DecodeError:
        message = ""
    return f"HTTP {response.status_code}: {message or response.reason}"
