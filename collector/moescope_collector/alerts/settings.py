from pydantic import BaseModel


class AlertSettings(BaseModel, extra="forbid"):
    """The config file's `[alerts]`."""
