"""Addresses and keys that must not be shown, and where they come from."""

import base64
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, SecretStr, model_validator

MAX_LENGTH = 8192
KEY_PREFIX = "whsec_"
FORMS = 'it must be text, { env = "NAME" } or { file = "/absolute/path" }'


def _as_url(text: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in text:
            return text
    raise ValueError("the address must look like https://host/path, with any password percent-encoded")


def signing_keys(text: str) -> list[bytes]:
    """Several, with spaces between them, while one replaces another."""
    with suppress(ValueError):
        encoded = [each.removeprefix(KEY_PREFIX).rstrip("=") for each in text.split()]
        keys = [base64.b64decode(each + "=" * (-len(each) % 4), validate=True) for each in encoded]
        if all(24 <= len(key) <= 64 for key in keys):
            return keys
    raise ValueError(
        f"a signing secret must be {KEY_PREFIX} and then 24 to 64 bytes in base64, "
        "such as `openssl rand -base64 32` prints"
    )


class Secret(BaseModel, extra="forbid", defer_build=True):
    """It is read on each use, so a file can be replaced under a running collector. No error quotes it."""

    check: ClassVar[Callable[[str], object]] = str

    text: SecretStr | None = None
    env: str | None = None
    file: Path | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.model_fields_set) != 1 or (self.file and not self.file.is_absolute()):
            raise ValueError(FORMS)
        if self.env is not None and not self.env.isidentifier():  # perhaps the secret itself
            raise ValueError("env must be the name of a variable, without a $")
        if self.text is not None:
            self.read()
        return self

    def read(self) -> str:
        try:
            text = self._raw().strip()
            if not text:
                raise ValueError("it is empty or not set")
            if not (text.isascii() and text.isprintable() and len(text) <= MAX_LENGTH):
                raise ValueError(f"it must be one line of printable ASCII, of up to {MAX_LENGTH} characters")
            type(self).check(text)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            source = self.env or self.file
            raise ValueError(f"{source}: {cause}" if source else cause) from None
        return text

    def _raw(self) -> str:
        if self.file:
            with self.file.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(2 * MAX_LENGTH)
        return self.text.get_secret_value() if self.text else os.environ.get(self.env or "", "")


class SecretUrl(Secret):
    check = _as_url


class SigningSecret(Secret):
    check = signing_keys


def _with_source(value: Any) -> Any:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, Secret) or (isinstance(value, dict) and set(value) <= {"env", "file"}):
        return value
    raise ValueError(FORMS)


Key = Annotated[Secret, BeforeValidator(_with_source)]
Url = Annotated[SecretUrl, BeforeValidator(_with_source)]
SigningKey = Annotated[SigningSecret, BeforeValidator(_with_source)]
