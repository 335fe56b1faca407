"""Listeners on vLLM's methods, which change neither their arguments nor their results."""

import functools
from collections.abc import Callable
from typing import Any, Self

from torch.compiler import is_dynamo_compiling

Listener = Callable[..., None]


class Patches:
    """Applies its patches at the end of the `with` block, or none of them if the block raises."""

    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._on_fault = on_fault
        self._wrappers: list[tuple[Any, str, Callable[..., Any]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None:
            for owner, name, wrapper in self._wrappers:
                setattr(owner, name, wrapper)

    def wrap(
        self,
        owner: Any,
        name: str,
        *,
        before: Listener | None = None,
        after: Listener | None = None,
        always: Listener | None = None,
    ) -> None:
        """`before` gets the call's arguments, `after` its result, and `always` runs even if it raises."""
        method = getattr(owner, name)

        @functools.wraps(method)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():  # vLLM caches what it compiles, with or without this plugin
                return method(*args, **kwargs)
            self._call(before, *args, **kwargs)
            try:
                result = method(*args, **kwargs)
                self._call(after, result)
                return result
            finally:
                self._call(always)

        self._wrappers.append((owner, name, wrapper))

    def _call(self, listener: Listener | None, /, *args: Any, **kwargs: Any) -> None:
        try:
            if listener is not None:
                listener(*args, **kwargs)
        except Exception as error:
            self._on_fault(error)
