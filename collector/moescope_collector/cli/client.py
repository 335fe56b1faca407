"""Talks to a running collector: embedded ClickHouse lets only one process open its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import httpx

from moescope_collector.data_folder import DataFolder, read_token
from moescope_collector.errors import BusyError, UserError
from moescope_collector.settings import Settings
from moescope_schema.addresses import DEFAULT_HOST, DEFAULT_PORT, api_url, is_loopback, redacted

TIMEOUT = httpx.Timeout(90, connect=5)  # above the collector's own limit on a query


class CollectorClient:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url
        self.token = token

    @classmethod
    def find(cls, settings: Settings) -> Self:
        """The collector at `MOESCOPE_URL`, or else the one using the data folder, or else on loopback."""
        folder = DataFolder(settings.data)
        folder_url = folder.collector_url()
        try:
            url = api_url(
                settings.url or folder_url or f"http://{DEFAULT_HOST}:{settings.port or DEFAULT_PORT}"
            )
        except ValueError as error:
            raise UserError(f"MOESCOPE_URL: {error}.") from None
        if settings.token:
            return cls(url, settings.token.get_secret_value())
        # The folder's token is only for the folder's own collector, which has several names on loopback.
        parts = urlsplit(url)
        is_ours = folder_url and (
            url == folder_url or (is_loopback(parts.hostname) and parts.port == urlsplit(folder_url).port)
        )
        return cls(url, read_token(folder.owner_token) if is_ours else None)

    def check(self) -> None:
        self.request("GET", "/healthz")

    def sql(self, statement: str, output_format: str) -> bytes:
        return self.request("POST", "/api/sql", json={"sql": statement, "format": output_format}).content

    def routing(
        self, model: str | None, last_s: float, limit: int, revision: str | None = None
    ) -> dict[str, Any]:
        parameters = {"model": model or "", "last_s": last_s, "limit": limit}
        if revision is not None:  # "" names the traffic that has no revision
            parameters["revision"] = revision
        return dict(self.json("GET", "/api/routing", params=parameters))

    def json(self, method: str, path: str, **options: Any) -> Any:
        response = self.request(method, path, **options)
        try:
            return response.json()
        except ValueError:
            raise UserError(self._explain(response)) from None

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._stream(method, path, **options) as response:
            response.read()
        return response

    def lines(self, method: str, path: str, **options: Any) -> Iterator[Any]:
        """A reply of JSON lines, each as it arrives."""
        with self._stream(method, path, **options) as response:
            yield from map(json.loads, response.iter_lines())

    @contextmanager
    def _stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        url, login = urlsplit(self.url), {"authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            with httpx.stream(
                method,
                self.url + path,
                headers=options.pop("headers", {}) | login,
                timeout=TIMEOUT,
                trust_env=not is_loopback(url.hostname),  # a proxy cannot reach our loopback
                verify=url.scheme == "https",  # certificates are slow to load, and HTTP needs none
                **options,
            ) as response:
                if (
                    response.status_code == httpx.codes.SERVICE_UNAVAILABLE
                    and "retry-after" in response.headers
                ):
                    raise BusyError("The collector is busy, or cannot store now. See its log.")
                if not response.is_success:
                    response.read()
                    raise UserError(self._explain(response))
                yield response
        except httpx.TransportError as error:
            raise UserError(
                f"Cannot reach the collector at {redacted(self.url)} ({error}). "
                "Start one with `moescope serve`, or set MOESCOPE_URL."
            ) from None

    def _explain(self, response: httpx.Response) -> str:
        try:
            detail = response.json()["detail"]
        except (ValueError, KeyError, TypeError):
            detail = None
        if detail is None or response.status_code == httpx.codes.NOT_FOUND:
            return f"{redacted(self.url)} answered HTTP {response.status_code}. Is it a moescope collector?"
        if isinstance(detail, list):  # FastAPI's validation errors
            return "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in detail)
        return str(detail)
