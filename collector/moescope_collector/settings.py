"""Settings. Options beat `MOESCOPE_*` variables, which beat the config file."""

import os
import re
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.data_folder import checked_token, read_text
from moescope_collector.errors import UserError
from moescope_collector.notify.settings import NotifySettings
from moescope_schema.addresses import DEFAULT_HOST, DEFAULT_PORT, checked_collector_url, checked_url

CLICKHOUSE_EXAMPLE = "http://user:password@host:8123/database"
SECRETS = ("token", "ingest_token", "clickhouse_url", "redis_url")
# What Kubernetes and Docker links put in MOESCOPE_PORT for a service named moescope.
SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://")


def _checked_token(token: SecretStr) -> SecretStr:
    return SecretStr(checked_token(token.get_secret_value().strip()))


def _checked_server(url: SecretStr) -> SecretStr:
    checked = checked_url(url.get_secret_value(), CLICKHOUSE_EXAMPLE)
    if "?" in url.get_secret_value():
        raise ValueError(f"the address must look like {CLICKHOUSE_EXAMPLE}, with no query")
    return SecretStr(checked)


def _absolute(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except RuntimeError as error:  # the home of an unknown user
        raise ValueError(error) from None


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # pydantic would take it for 0 or 1
        raise ValueError("it must be a whole number")
    return value


Port = Annotated[int, Field(ge=0, le=65_535), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_switch)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Token = Annotated[SecretStr, AfterValidator(_checked_token)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MOESCOPE_", env_ignore_empty=True)

    host: Name = DEFAULT_HOST
    port: Port = DEFAULT_PORT
    grpc_port: Port | None = None
    data: Annotated[Path, AfterValidator(_absolute)] = Path("~/.moescope")
    clickhouse_url: Annotated[SecretStr, AfterValidator(_checked_server)] | None = None
    clickhouse_cluster: Name | None = None
    raw_days: Count | None = None
    rollup_days: Count | None = None
    token: Token | None = None
    ingest_token: Token | None = None
    url: Annotated[str, AfterValidator(checked_collector_url)] | None = None
    redis_url: SecretStr | None = None
    cache_timeout_ms: Annotated[Count, Field(le=60_000)] = 100
    cache_max_decisions: Count = 200_000
    alerts: AlertSettings = AlertSettings()
    notify: NotifySettings = NotifySettings()

    @field_validator("notify")
    @classmethod
    def _check_labels(cls, notify: NotifySettings, info: ValidationInfo) -> NotifySettings:
        """A misspelt label in a receiver's `match` would lose pages in silence."""
        if alerts := info.data.get("alerts"):
            notify.check_labels(alerts.check_matchers)
        return notify

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource]:
        """`load_settings` reads the sources one by one, so that an error can say which is at fault."""
        return (sources["init_settings"],)


def load_settings(config: Path | None = None, **options: object) -> Settings:
    """An option that is None was not given."""
    file = config or os.environ.get("MOESCOPE_CONFIG")
    sources: list[tuple[dict[str, Any], Callable[[str], str]]] = [
        (_from_file(Path(file)) if file else {}, lambda key: f"{file}: {key}"),
        (_from_variables(), lambda key: f"MOESCOPE_{key.upper()}"),
        ({k: v for k, v in options.items() if v is not None}, lambda key: f"--{key.replace('_', '-')}"),
    ]
    values: dict[str, Any] = {}
    for overrides, place_of in sources:
        values |= overrides
        try:
            settings = Settings(**values)
        except ValidationError as invalid:
            error = invalid.errors()[0]  # not its text, which quotes the value, and that may be a secret
            cause = error["msg"].removeprefix("Value error, ")
            raise UserError(f"{place_of('.'.join(map(str, error['loc'])))}: {cause}") from None
    return settings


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


def _from_variables() -> dict[str, Any]:
    values = EnvSettingsSource(Settings)()
    values |= {key: secret for key in SECRETS if (secret := secret_variable(f"MOESCOPE_{key.upper()}"))}
    return {key: value for key, value in values.items() if not ("port" in key and SERVICE_LINK.match(value))}


def _from_file(file: Path) -> dict[str, Any]:
    try:
        file = _absolute(file)
        values = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the config file {file}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except ValueError as error:  # tomllib gives the place, and at most one character or key
        raise UserError(f"{file} is not valid TOML: {error}.") from None
    for key in values:
        if key not in Settings.model_fields:
            known = get_close_matches(key.lower(), Settings.model_fields, n=1)
            hint = f"Did you mean {known[0]}?" if known else f"These are: {', '.join(Settings.model_fields)}."
            raise UserError(f"{file}: {key!r} is not a setting. {hint}")
    if isinstance(data := values.get("data"), str) and not data.startswith("~"):
        values["data"] = file.parent / data  # the same folder, wherever a command is run
    return values
