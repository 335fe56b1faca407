"""Talks to a running collector: embedded ClickHouse lets only one process open its files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import requests

from moescope_collector.config import DEFAULT_DATA, Source, absolute, one_setting, read_sources
from moescope_collector.data_folder import DataFolder, checked_token, read_token
from moescope_collector.errors import BusyError, UserError
from moescope_schema.addresses import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    api_url,
    checked_collector_url,
    is_loopback,
    redacted,
    root_cause,
)

CONNECT_S, ANSWER_S = 5, 90  # the second is above the collector's own limit on a query
JSON, JSON_LINES, BYTES = "application/json", "application/x-ndjson", "application/octet-stream"
PROTOBUF = "application/x-protobuf"


@dataclass(frozen=True)
class CollectorClient:
    """Each answer is checked for its type or a key, since any other server may be at that address."""

    url: str = field(repr=False)
    token: str | None = field(repr=False)
    is_named: bool = True  # by the user
    is_guess: bool = False  # neither named nor using the data folder

    @classmethod
    def find(cls, url: str | None = None, config: Path | None = None) -> Self:
        """The collector that is named, or else the one using the data folder, or else on loopback."""
        sources = [*read_sources(config), Source({"url": url}, lambda _: "--collector")]
        folder = DataFolder(one_setting(sources, "data", absolute) or Path(DEFAULT_DATA).expanduser())
        named = one_setting(sources, "url", lambda text: api_url(checked_collector_url(text)))
        own = folder.collector_url()
        url = named or own or f"http://{DEFAULT_HOST}:{one_setting(sources, 'port', _port) or DEFAULT_PORT}"
        token = one_setting(sources, "token", checked_token)
        # The folder's token is only for the folder's own collector, which has several names on loopback.
        parts = urlsplit(url)
        if (
            not token
            and own
            and (url == own or (is_loopback(parts.hostname) and parts.port == urlsplit(own).port))
        ):
            token = read_token(folder.owner_token)
        return cls(url, token, is_named=bool(named), is_guess=not (named or own))

    def check(self) -> None:
        if self._json("GET", "/healthz") != "ok":
            raise self._stranger()

    def sql(self, statement: str, output_format: str) -> bytes:
        asked = {"sql": statement, "format": output_format}
        return self.request("POST", "/api/sql", json=asked, answer=BYTES).content

    def record(self, path: str, key: str, /, **params: Any) -> dict[str, Any]:
        """A JSON object with that key. A parameter that is None is left out."""
        answer = self._json("GET", path, params=params)
        if not (isinstance(answer, dict) and key in answer):
            raise self._stranger()
        return answer

    def records(self, path: str, key: str, /, json: Any = None, **params: Any) -> list[dict[str, Any]]:
        """A list of such objects. With `json`, it posts that."""
        answer = self._json("GET" if json is None else "POST", path, params=params, json=json)
        if not (isinstance(answer, list) and all(isinstance(each, dict) and key in each for each in answer)):
            raise self._stranger()
        return answer

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        with self._exchange(method, path, **options) as response:
            return response

    def lines(self, method: str, path: str, **options: Any) -> Iterator[Any]:
        """A reply of JSON lines, each as it arrives."""
        with self._exchange(method, path, answer=JSON_LINES, stream=True, **options) as response:
            yield from map(json.loads, response.iter_lines(chunk_size=2**20))

    def _json(self, method: str, path: str, **options: Any) -> Any:
        with self._exchange(method, path, answer=JSON, **options) as response:
            return response.json()

    @contextmanager
    def _exchange(
        self, method: str, path: str, answer: str = "", protobuf: bytes | None = None, **options: Any
    ) -> Iterator[requests.Response]:
        """`answer` is the media type that a collector answers in."""
        try:
            json.dumps(options, ensure_ascii=False).encode()
        except UnicodeError:
            raise UserError("An argument is not valid text in this terminal's encoding.") from None
        try:
            with requests.Session() as session:
                session.trust_env = not is_loopback(urlsplit(self.url).hostname)  # no proxy can reach that
                response = session.request(
                    method,
                    redacted(self.url) + path,
                    data=protobuf,
                    headers=None if protobuf is None else {"content-type": PROTOBUF},
                    auth=self._log_in,
                    timeout=(CONNECT_S, ANSWER_S),
                    allow_redirects=False,
                    verify=os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR") or True,
                    **options,
                )
                if not HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES:
                    raise self._refusal(response)
                if not response.headers.get("content-type", "").startswith(answer):
                    raise self._stranger()
                yield response
        except (json.JSONDecodeError, requests.JSONDecodeError):
            raise self._stranger() from None
        except requests.ReadTimeout:
            raise UserError(
                f"The collector at {redacted(self.url)} did not answer in {ANSWER_S} s."
            ) from None
        except (OSError, ValueError) as error:  # the second for a name that is no host name
            raise UserError(
                f"Cannot reach the collector at {redacted(self.url)} ({root_cause(error)[:200].strip()}). "
                "Start one with `moescope serve`, or give its address in --collector or MOESCOPE_URL."
            ) from None

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if any(login := requests.utils.get_auth_from_url(self.url)):
            return requests.auth.HTTPBasicAuth(login[0].encode(), login[1].encode())(request)
        if self.token:
            request.headers["authorization"] = f"Bearer {self.token}"
        return request

    def _refusal(self, response: requests.Response) -> UserError:
        status = response.status_code
        if status == HTTPStatus.SERVICE_UNAVAILABLE and "retry-after" in response.headers:
            return BusyError("The collector is busy, or cannot store now. See its log.")
        with suppress(ValueError, LookupError, TypeError):
            detail = response.json()["detail"]
            if isinstance(detail, list):  # FastAPI's validation errors
                detail = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in detail)
            if status == HTTPStatus.UNAUTHORIZED and self.token:
                return UserError(f"The token was refused. {detail}")
            if status != HTTPStatus.NOT_FOUND:
                return UserError(detail)
        return self._stranger(f"answered HTTP {status}")

    def _stranger(self, answer: str = "gave an unexpected answer") -> UserError:
        return UserError(f"{redacted(self.url)} {answer}. Is it a moescope collector?")


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise ValueError("it must be a whole number from 0 to 65535")
    return int(text)
