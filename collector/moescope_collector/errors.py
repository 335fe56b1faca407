"""Errors that are the user's to fix."""

from moescope_schema.extras import install_line


class UserError(Exception):
    """Shown as one message, without a traceback."""


class MissingExtraError(UserError):
    def __init__(self, extra: str, module: str | None) -> None:
        need = f"This command needs {module}, which comes with moescope[{extra}]."
        super().__init__(f"{need} Install that with: {install_line(extra)}")


class SqlRefusedError(UserError):
    """Raw SQL that asks for more than it may."""


class BusyError(UserError):
    """The same request may succeed later."""
