"""Errors that are the user's to fix."""


class UserError(Exception):
    """Shown as one message, without a traceback."""


class MissingExtraError(UserError):
    def __init__(self, extra: str, module: str | None) -> None:
        super().__init__(f"This command needs {module}. Install it with: pip install 'moescope[{extra}]'")


class SqlRefusedError(UserError):
    """Raw SQL that asks for more than it may."""


class BusyError(UserError):
    """The same request may succeed later."""
