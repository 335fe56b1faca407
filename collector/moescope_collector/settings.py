"""Settings, from the `MOESCOPE_*` environment variables."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from moescope_collector.errors import UserError
from moescope_schema.addresses import checked_url


def _checked_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("a token must be printable ASCII")
    return SecretStr(text)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MOESCOPE_", env_ignore_empty=True)

    url: Annotated[str, AfterValidator(checked_url)] | None = None
    data: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Field(
        default=Path("~/.moescope"), validate_default=True
    )
    token: Annotated[SecretStr, AfterValidator(_checked_token)] | None = None
    clickhouse_url: SecretStr | None = None


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]  # not its text, which quotes the value, and that may be a secret
        cause = error["msg"].removeprefix("Value error, ")
        raise UserError(f"MOESCOPE_{str(error['loc'][0]).upper()}: {cause}") from None
