"""The function that `Guard.cached` returns."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from datetime import date
from enum import Enum
from numbers import Number
from types import MethodType, NoneType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload
from uuid import UUID

from ._keys import Template
from ._options import Options, full_tags, listed, to_bytes

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
W = TypeVar("W")

_UNCHANGING = (int, str, NoneType, bytes, UUID, date, Enum, Number)


def decorator(
    guard: Any, key: str, ignore: Iterable[str], options: Options
) -> Callable[[Any], Any]:
    if not isinstance(key, str):
        raise TypeError('key must be a template, as in @guard.cached("product:{id}")')
    return lambda function: Cached(guard, function, key, ignore, options)


class Cached(Generic[P, R, W]):
    """A function whose results are cached. `__wrapped__` is the function itself."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        guard: Any,
        function: Callable[..., Any],
        key: str,
        ignore: Iterable[str],
        options: Options,
    ) -> None:
        if inspect.iscoroutinefunction(function) and not guard._is_async:
            raise TypeError(f"{function!r} is async: use redis_guard.asyncio.Guard")
        layers = function, inspect.unwrap(function)
        if guard._is_async and not any(map(inspect.iscoroutinefunction, layers)):
            raise TypeError(f"{function!r} is not async: use redis_guard.Guard")
        functools.update_wrapper(self, function)
        # With these, frameworks see a function, and whether it is async.
        for name in "__code__", "__defaults__", "__kwdefaults__", "__globals__":
            setattr(self, name, getattr(function, name, None))
        self._guard = guard
        self._template = Template(key, function, ignore)
        self._instance: tuple[object, ...] = ()
        tags = listed("tags", options.get("tags", ()))
        self._tags = [to_bytes("each of tags", tag).decode() for tag in tags]
        for tag in self._tags:
            self._template.check_fields("tags", tag)
        self._plan = self._detached = guard._plan({**options, "tags": ()})
        if self._plan.background is None:
            self._detached = guard._plan({**options, "tags": (), "background": True})

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        arguments = self._template.bind((*self._instance, *args), kwargs)
        # A refresh may outlive the call only if the caller cannot change or close what it reads.
        plan = self._detached
        for argument in arguments.values():
            if not isinstance(argument, _UNCHANGING):
                plan = self._plan
        if self._tags:
            plan = copy.copy(plan)
            tags = (tag.format_map(arguments) for tag in self._tags)
            plan.tags = plan.tags + full_tags(self._guard._prefix, tags)
        function = self.__wrapped__
        key = self._template.render(arguments)
        result: R = self._guard._get(key, lambda: function(*args, **kwargs), plan, function)
        return result

    def key(self, *args: Any, **kwargs: Any) -> str:
        """The key of a call with these arguments. Leave out the ignored ones."""
        return self._template.render(self._template.bind_kept(self._instance, args, kwargs))

    def invalidate(self, *args: Any, **kwargs: Any) -> W:
        """Invalidates the result of a call with these arguments. Leave out the ignored ones."""
        arguments = self._template.bind_kept(self._instance, args, kwargs)
        result: W = self._guard.invalidate(*self._template.render_retyped(arguments))
        return result

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Q], R, W]", instance: object, owner: type
    ) -> "Cached[Q, R, W]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or self._instance:
            return self
        bound = object.__new__(type(self))
        method = MethodType(self.__wrapped__, instance)
        vars(bound).update(vars(self), _instance=(instance,), __wrapped__=method)
        return bound

    def __reduce__(self) -> Any:
        """Pickled by name, as a function is, so that it can go to a process pool."""
        function = inspect.unwrap(self)
        if self._instance:
            return getattr, (self._instance[0], function.__name__)
        return function.__qualname__
