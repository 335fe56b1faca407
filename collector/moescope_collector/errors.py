"""Errors that are the user's to fix."""


class UserError(Exception):
    """Shown as one message, without a traceback."""


class MissingExtraError(UserError):
    def __init__(self, extra: str, module: str | None) -> None:
        super().__init__(f"This command needs {module}. Install it with: pip install 'moescope[{extra}]'")
