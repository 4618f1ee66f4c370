"""The function that `Guard.cached` returns."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from ._keys import Template
from ._options import Name, Options, Plan, full_tags, to_bytes

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
W = TypeVar("W")


class _Guard(Protocol):
    _prefix: bytes

    def _plan(self, options: Options) -> Plan: ...
    def _get(self, key: Name, loader: Callable[[], Any], plan: Plan, source: object) -> Any: ...
    def invalidate(self, *keys: Name) -> Any: ...


class Cached(Generic[P, R, W]):
    """A function whose results are cached. `__wrapped__` is the function itself."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        guard: _Guard,
        function: Callable[..., Any],
        key: str,
        ignore: Iterable[str],
        options: Options,
    ) -> None:
        functools.update_wrapper(self, function)
        # With these, frameworks see a function, and whether it is async.
        for name in "__code__", "__defaults__", "__kwdefaults__", "__globals__":
            setattr(self, name, getattr(function, name, None))
        self._guard = guard
        self._template = Template(key, function, ignore)
        self._instance: tuple[object, ...] = ()
        tags = options.get("tags", ())
        if isinstance(tags, str | bytes):
            raise TypeError(f"tags must be a list, such as [{tags!r}]")
        self._tags = [to_bytes("each of tags", tag).decode() for tag in tags]
        for tag in self._tags:
            self._template.check_fields("tags", tag)
        # An ignored argument is often a request's session, which must not outlive the request.
        lent = self._template.ignored - {"self", "cls"}
        own: Options = {"background": False} if lent else {}
        self._plan = guard._plan({**own, **options, "tags": ()})

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        given, plan = (*self._instance, *args), self._plan
        arguments = self._template.bind(given, kwargs)
        if self._tags:
            plan = copy.copy(plan)
            tags = (tag.format_map(arguments) for tag in self._tags)
            plan.tags = plan.tags + full_tags(self._guard._prefix, tags)
        function = self.__wrapped__
        key = self._template.render(arguments)
        result: R = self._guard._get(key, lambda: function(*given, **kwargs), plan, function)
        return result

    def key(self, *args: Any, **kwargs: Any) -> str:
        """The key of a call with these arguments. Leave out the ignored ones."""
        return self._template.render(self._template.bind_kept(self._instance, args, kwargs))

    def invalidate(self, *args: Any, **kwargs: Any) -> W:
        """Invalidates the result of a call with these arguments. Leave out the ignored ones."""
        result: W = self._guard.invalidate(self.key(*args, **kwargs))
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
        vars(bound).update(vars(self), _instance=(instance,), __signature__=self._template.method)
        return bound

    def __reduce__(self) -> Any:
        """Pickled by name, as a function is, so that it can go to a process pool."""
        function = inspect.unwrap(self)
        if self._instance:
            return getattr, (self._instance[0], function.__name__)
        return function.__qualname__
