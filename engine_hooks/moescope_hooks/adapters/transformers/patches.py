"""Changes to a model that can be undone, and that a copy of the model does not inherit."""

import functools
import operator
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import nn

from moescope_hooks.adapters.transformers.layer import parameter_names

# Called in a method's place with the method, the module, and the positional and keyword arguments.
Wrapper = Callable[[Callable[..., Any], nn.Module, tuple[Any, ...], dict[str, Any]], Any]
Listener = Callable[[Any, dict[str, Any]], Any]


class Patches:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._on_fault = on_fault
        self._undo = ExitStack()
        self._listeners: dict[tuple[nn.Module, str], _Method] = {}

    def wrap(self, module: nn.Module, method: str, wrapper: Wrapper) -> None:
        """For calls made in every layer, where torch's hooks alone would use most of our time budget.

        The module moves to a subclass. Replacing its `forward` would be as fast, but accelerate and hub
        kernels overwrite that, and the replicas of `DataParallel` would all run the first one's weights.
        """
        original: type = type(module)
        was_wrapped = "_moescope_wrapper" in vars(module)
        vars(module)["_moescope_wrapper"] = wrapper
        if was_wrapped:  # by an earlier handle, whose subclass had to stay
            return
        module.__class__ = subclass = _wrapping(original, method)

        @self._undo.callback
        def unwrap() -> None:
            if type(module) is subclass:  # unless FSDP or the like has subclassed it in turn
                module.__class__ = original
                del vars(module)["_moescope_wrapper"]

    def hook(
        self, module: nn.Module, before: Callable[[dict[str, Any]], None], after: Callable[[Any], None]
    ) -> None:
        """`before` gets the call's arguments by name; `after` gets its output, or None if it raised."""
        names = parameter_names(module)

        def pre_hook(args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
            before(dict(zip(names, args, strict=False)) | (kwargs or {}))

        pre, post = _Hook(pre_hook, self._on_fault), _Hook(lambda _, output: after(output), self._on_fault)
        self._undo.enter_context(module.register_forward_pre_hook(pre, with_kwargs=True))
        self._undo.enter_context(module.register_forward_hook(post, always_call=True))

    def listen(self, model: nn.Module, method: str, listener: Listener) -> None:
        """`listener` gets the method's result and keyword arguments, and returns the result to use.

        A second call does nothing, unless someone has replaced the method since the first.
        """
        ours = self._listeners.get((model, method))
        if ours is None or vars(model).get(method) is not ours:
            ours = _Method(model, method, listener, self._on_fault)
            vars(model)[method] = self._listeners[model, method] = ours

    def undo(self) -> None:
        self._undo.close()
        while self._listeners:
            self._listeners.popitem()[1].remove()


@functools.cache
def _wrapping(original: Any, method: str) -> Any:
    call = getattr(original, method)

    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._moescope_wrapper(call, self, args, kwargs)

    def reduce(self: Any, _: int) -> tuple[Any, ...]:
        state = {name: value for name, value in self.__getstate__().items() if name != "_moescope_wrapper"}
        return object.__new__, (original,), state

    members = {method: wrapped, "__reduce_ex__": reduce, "__module__": original.__module__}
    return type(original.__name__, (original,), members)


class _Hook:
    def __init__(self, hook: Callable[..., None] | None, on_fault: Callable[[Exception], None]) -> None:
        self._hook = hook
        self._on_fault = on_fault

    def __call__(self, _: nn.Module, *arguments: Any) -> None:
        try:
            if self._hook is not None:
                self._hook(*arguments)
        except Exception as error:
            self._on_fault(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, (None, None)  # in a copy of the model, the hook does nothing


class _Method:
    def __init__(
        self, model: nn.Module, name: str, listener: Listener, on_fault: Callable[[Exception], None]
    ) -> None:
        self._original = getattr(model, name)
        functools.update_wrapper(self, self._original, updated=())  # generate() inspects the signature
        self._place = (vars(model), name)
        self._replaces_an_override = name in vars(model)
        self._listener = listener
        self._on_fault = on_fault

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._original(*args, **kwargs)
        try:
            return self._listener(result, kwargs)
        except Exception as error:
            self._on_fault(error)
            return result

    def remove(self) -> None:
        attributes, name = self._place
        if attributes.get(name) is self:
            del attributes[name]
            if self._replaces_an_override:
                attributes[name] = self._original

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._original], 0)  # a copy of the model gets a copy of the original
