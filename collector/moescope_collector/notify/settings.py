from pydantic import BaseModel


class NotifySettings(BaseModel, extra="forbid"):
    """The config file's `[notify]`."""
