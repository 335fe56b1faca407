"""One try at one OTLP request, and what became of it.

OpenTelemetry's exporters cannot tell: they hide the reply, call redirects and rejected records a success,
and give one result for "try again" and "never". So these transports send instead.
"""

from typing import Protocol


class NotDeliveredError(Exception):
    """The request may or may not be stored. Sending it again is safe."""


class NotServedError(NotDeliveredError):
    """The server is there, but does not take this signal."""


class RejectedError(Exception):
    """The server will never accept this request."""


class Transport(Protocol):
    """For one thread. It connects at the first `send`."""

    def send(self, request: bytes) -> bytes:
        """The reply to a request that succeeded. Any other outcome is one of the errors above."""

    def close(self) -> None: ...
