"""grafana-client, logged in, with each of its failures as one sentence."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import niquests
from grafana_client.api import GrafanaApi
from grafana_client.client import GrafanaException, GrafanaTimeoutError

from moescope_collector.config import secret_variable
from moescope_collector.data_folder import checked_token
from moescope_collector.errors import UserError
from moescope_schema.addresses import checked_url, is_loopback, root_cause
from moescope_schema.limits import as_label

TIMEOUT_S = 30  # Grafana takes 10 s to give up on a ClickHouse that does not answer
ADVICE: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Check GRAFANA_TOKEN, or GRAFANA_USER and GRAFANA_PASSWORD, and --org.",
    HTTPStatus.FORBIDDEN: "The account needs the Admin role; Editor is enough without --clickhouse.",
    HTTPStatus.NOT_FOUND: "Check --url, with any path that Grafana is served under.",
    HTTPStatus.CONFLICT: "Rename what has that name in Grafana, or push again if it was being edited.",
    HTTPStatus.PRECONDITION_FAILED: "Rename what has that name in Grafana, or choose another --folder.",
}


class RefusedError(UserError):
    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Grafana:
    def __init__(self, url: str, org: int | None) -> None:
        self.url = _checked_address(url)
        login = _login()
        self.clickhouse_password = secret_variable("GRAFANA_CLICKHOUSE_PASSWORD")
        self._secrets = [login if isinstance(login, str) else login[1], self.clickhouse_password]
        auth = login if isinstance(login, str) else tuple(map(str.encode, login))  # text must be Latin-1
        self.api = GrafanaApi(auth, timeout=TIMEOUT_S, organization_id=org)
        self.api.client.url = f"{self.url}/api"  # from_url would mangle a path, and an IPv6 address
        self.api.client.s.max_redirects = 0  # following one turns a write into a read, which succeeds
        self.api.client.s.trust_env = not is_loopback(urlsplit(self.url).hostname)

    def ask(self, task: str, request: Callable[..., Any], *arguments: object) -> dict[str, Any]:
        """The answer to a request of `api`. The task completes "Cannot ..."."""
        try:
            answer = request(*arguments)
        except GrafanaTimeoutError:
            raise UserError(f"Cannot {task}: {self.url} has not answered in {TIMEOUT_S} s.") from None
        except GrafanaException as error:
            status, reason = error.status_code, self.reason(error.response)
            message = f"Cannot {task}: {self.url} answered HTTP {status} ({reason}). {ADVICE.get(status, '')}"
            raise RefusedError(message.strip(), status, reason) from None
        except niquests.TooManyRedirects:
            raise UserError(
                f"Cannot {task}: {self.url} redirects. Give --url the final address, past any login page."
            ) from None
        except niquests.JSONDecodeError:
            answer = None
        except (OSError, ValueError) as error:  # all the other errors of niquests are among these
            raise UserError(f"Cannot reach Grafana at {self.url}: {root_cause(error)}. See --url.") from None
        if not isinstance(answer, dict):
            raise UserError(f"Cannot {task}: {self.url} does not answer as Grafana does. See --url.")
        return answer

    def find(self, task: str, request: Callable[..., Any], *arguments: object) -> dict[str, Any]:
        """As `ask`, but empty for what is not there."""
        try:
            return self.ask(task, request, *arguments)
        except RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return {}

    def reason(self, answer: Any) -> str:
        """Grafana's own words, fit for a terminal. A query's are under its id."""
        if not isinstance(answer, dict):
            return "no message from Grafana"
        text = str(
            answer.get("message") or answer.get("results", {}).get("A", {}).get("error") or "no message"
        )
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return as_label(" ".join(text.split()))


def _checked_address(url: str) -> str:
    try:
        if "@" not in url:
            return checked_url(url, "https://grafana.example.com")
    except ValueError:
        pass
    raise UserError("--url must look like https://grafana.example.com, with no user or password.")


def _login() -> str | tuple[str, str]:
    if token := secret_variable("GRAFANA_TOKEN"):
        try:
            return checked_token(token)
        except ValueError as error:
            raise UserError(f"GRAFANA_TOKEN: {error}.") from None
    if password := secret_variable("GRAFANA_PASSWORD"):
        return secret_variable("GRAFANA_USER") or "admin", password
    raise UserError("Set GRAFANA_TOKEN to a service account's token, or GRAFANA_USER and GRAFANA_PASSWORD.")
