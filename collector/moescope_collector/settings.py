"""Settings, from the `MOESCOPE_*` environment variables."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from moescope_collector.errors import UserError
from moescope_schema.addresses import checked_collector_url, checked_url

CLICKHOUSE_EXAMPLE = "http://user:password@host:8123/database"


def _checked_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("a token must be printable ASCII")
    return SecretStr(text)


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


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MOESCOPE_", env_ignore_empty=True)

    url: Annotated[str, AfterValidator(checked_collector_url)] | None = None
    data: Annotated[Path, AfterValidator(_absolute)] = Field(
        default=Path("~/.moescope"), validate_default=True
    )
    token: Annotated[SecretStr, AfterValidator(_checked_token)] | None = None
    clickhouse_url: Annotated[SecretStr, AfterValidator(_checked_server)] | None = None


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]  # not its text, which quotes the value, and that may be a secret
        cause = error["msg"].removeprefix("Value error, ")
        raise UserError(f"MOESCOPE_{str(error['loc'][0]).upper()}: {cause}") from None
