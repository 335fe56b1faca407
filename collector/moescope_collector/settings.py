"""Settings. Options beat `MOESCOPE_*` variables, which beat the config file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.config import DEFAULT_DATA, Source, absolute, read_sources
from moescope_collector.data_folder import checked_token
from moescope_collector.errors import UserError
from moescope_collector.notify.settings import NotifySettings
from moescope_schema.addresses import DEFAULT_HOST, DEFAULT_PORT, checked_collector_url, checked_url

CLICKHOUSE_EXAMPLE = "http://user:password@host:8123/database"


def _checked_token(token: SecretStr) -> SecretStr:
    return SecretStr(checked_token(token.get_secret_value().strip()))


def _checked_server(url: SecretStr) -> SecretStr:
    checked = checked_url(url.get_secret_value(), CLICKHOUSE_EXAMPLE)
    if "?" in url.get_secret_value():
        raise ValueError(f"the address must look like {CLICKHOUSE_EXAMPLE}, with no query")
    return SecretStr(checked)


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # pydantic would take it for 0 or 1
        raise ValueError("it must be a whole number")
    return value


Port = Annotated[int, Field(ge=0, le=65_535), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_switch)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Token = Annotated[SecretStr, AfterValidator(_checked_token)]


class Settings(BaseModel, extra="forbid", validate_default=True):
    """A new field also goes in `config.KEYS`."""

    host: Name = DEFAULT_HOST
    port: Port = DEFAULT_PORT
    grpc_port: Port | None = None
    data: Annotated[Path, AfterValidator(absolute)] = Path(DEFAULT_DATA)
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


def load_settings(config: Path | None = None, **options: object) -> Settings:
    """An option that is None was not given."""
    given = {key: value for key, value in options.items() if value is not None}
    sources = [*read_sources(config), Source(given, lambda key: f"--{key.replace('_', '-')}")]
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
