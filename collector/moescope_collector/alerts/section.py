"""What the config file's `[alerts]` and `[notify]` share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, model_validator

from moescope_collector.durations import seconds
from moescope_collector.errors import UserError

MAX_INTERVAL_S = 14 * 86_400  # the record of what was sent is kept for 30 days


def check_known(name: str, known: Iterable[str], what: str) -> None:
    by_lower = {each.lower(): each for each in known}
    if name not in by_lower.values():
        close = get_close_matches(name.lower(), by_lower, n=1)
        hint = (
            f"Did you mean {by_lower[close[0]]}?" if close else f"These are: {', '.join(by_lower.values())}."
        )
        raise ValueError(f"{name!r} is not {what}. {hint}")


def check_distinct(names: list[str], key: str) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{key} has {twice[0]!r} twice")


class Section(BaseModel, frozen=True, defer_build=True):
    @model_validator(mode="before")
    @classmethod
    def _refuse_misspelt_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            check_known(key, cls.model_fields, "a setting")
        return values


def _interval(value: object) -> float:
    try:
        interval_s = 0 if str(value) in ("0", "0s") else seconds(str(value), "it")
    except UserError as error:
        raise ValueError(error) from None
    if interval_s > MAX_INTERVAL_S:
        raise ValueError("it must be at most 14d")
    return interval_s


def _repeat_interval(interval_s: float) -> float:
    if interval_s < 1:
        raise ValueError("it must be at least 1s")
    return interval_s


def _patterns(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not values or any(type(each) not in (str, int) for each in values):
        raise ValueError('it must be a pattern such as "deepseek-*", or a list of them')
    return [str(each) for each in values]


Interval = Annotated[float, BeforeValidator(_interval)]
RepeatInterval = Annotated[Interval, AfterValidator(_repeat_interval)]
Matchers = dict[str, Annotated[list[str], BeforeValidator(_patterns)]]
