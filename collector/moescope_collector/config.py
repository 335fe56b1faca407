"""Where settings come from: options, `MOESCOPE_*` variables and the config file.

`settings` checks them all. This has no pydantic, whose import takes longer than most commands.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from moescope_collector.data_folder import read_text
from moescope_collector.errors import UserError

DEFAULT_DATA = "~/.moescope"
SECRETS = ("token", "ingest_token", "clickhouse_url", "redis_url")
TABLES = ("alerts", "notify")
KEYS = (
    *("host", "port", "grpc_port", "url", "data", "clickhouse_cluster", "raw_days", "rollup_days"),
    *("cache_timeout_ms", "cache_max_decisions", *SECRETS, *TABLES),
)
# What Kubernetes and Docker links put in MOESCOPE_PORT for a service named moescope.
SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://")

Value = TypeVar("Value")


class Source(NamedTuple):
    values: dict[str, Any]
    place_of: Callable[[str], str]  # a key, as an error should name it


def read_sources(config: Path | None) -> list[Source]:
    """The file, and then the variables, which beat it."""
    file = config or os.environ.get("MOESCOPE_CONFIG")
    return [
        Source(_from_file(Path(file)) if file else {}, lambda key: f"{file}: {key}"),
        Source(_from_variables(), _variable),
    ]


def one_setting(sources: list[Source], key: str, check: Callable[[str], Value]) -> Value | None:
    """From the last source that has it. `check` raises ValueError, and must not quote a secret."""
    for values, place_of in reversed(sources):
        if values.get(key) is not None:
            try:
                return check(str(values[key]).strip())
            except ValueError as error:
                raise UserError(f"{place_of(key)}: {error}") from None
    return None


def absolute(path: Path | str) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError as error:  # the home of an unknown user, or a loop of links
        raise ValueError(error) from None


def secret_variable(name: str) -> str | None:
    """The variable, or the text of the file that `<name>_FILE` names, which `docker inspect` hides."""
    value, file = os.environ.get(name), os.environ.get(f"{name}_FILE")
    if not file:
        return value or None
    if value:
        raise UserError(f"Set {name} or {name}_FILE, not both.")
    if not (secret := read_text(Path(file))):
        raise UserError(f"{name}_FILE: {file} is missing or empty.")
    return secret


def _variable(key: str) -> str:
    return f"MOESCOPE_{key.upper()}"


def _from_variables() -> dict[str, Any]:
    values = {}
    for key in KEYS:
        text = secret_variable(_variable(key)) if key in SECRETS else os.environ.get(_variable(key))
        if text and not (key.endswith("port") and SERVICE_LINK.match(text)):
            try:
                values[key] = json.loads(text) if key in TABLES else text
            except ValueError as error:
                raise UserError(f"{_variable(key)} is not valid JSON: {error}.") from None
    return values


def _from_file(file: Path) -> dict[str, Any]:
    import tomllib
    from difflib import get_close_matches

    try:
        file = absolute(file)
        values = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the config file {file}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except ValueError as error:  # tomllib gives the place, and at most one character or key
        raise UserError(f"{file} is not valid TOML: {error}.") from None
    for key in values:
        if key not in KEYS:
            known = get_close_matches(key.lower(), KEYS, n=1)
            hint = f"Did you mean {known[0]}?" if known else f"These are: {', '.join(KEYS)}."
            raise UserError(f"{file}: {key!r} is not a setting. {hint}")
    if isinstance(data := values.get("data"), str) and not data.startswith("~"):
        values["data"] = file.parent / data  # the same folder, wherever a command is run
    return values
