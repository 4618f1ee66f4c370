"""Guard for threads and forked workers."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from ._cached import Cached, decorator
from ._core import Core, Settings
from ._options import Id, KeyOf, Name, Options, Plan, Tagged
from ._runtime import Threads, finish

P = ParamSpec("P")
T = TypeVar("T")
_Rows = Callable[[list[Id]], Mapping[Id, T]]

_started: weakref.WeakSet["Guard"] = weakref.WeakSet()
_starting = threading.Lock()


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Tagged[T]], /) -> Cached[P, T, None]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Cached[P, T, None]: ...


class Guard(Settings):
    """A cache on a `redis.Redis` or `redis.RedisCluster`. Make one, and share it."""

    _is_async = False

    def cached(
        self, key: str, *, ignore: Iterable[str] = (), **options: Unpack[Options]
    ) -> _Decorator:
        """Caches a function under a template such as `"product:{id}"`.

        Each parameter must be in `key` or in `ignore`. `tags` are templates too.

        In a key, an argument's `%`, `:` and the separator that follows it are percent-encoded,
        and one over 1,000 characters is hashed. Tags stay as they are.
        """
        return decorator(self, key, ignore, options)

    @overload
    def get_or_load(
        self, key: Name, loader: Callable[[], Tagged[T]], **options: Unpack[Options]
    ) -> T: ...
    @overload
    def get_or_load(self, key: Name, loader: Callable[[], T], **options: Unpack[Options]) -> T: ...
    def get_or_load(self, key: Name, loader: Callable[[], Any], **options: Unpack[Options]) -> Any:
        """The cached value, or else the loader's. None is "no such row", and is cached too."""
        return self._get(key, loader, self._plan(options), loader)

    @overload
    def get_or_load_many(
        self,
        ids: Iterable[Id],
        key_of: KeyOf[Id],
        loader: _Rows[Id, Tagged[T | None]],
        **options: Unpack[Options],
    ) -> dict[Id, T]: ...
    @overload
    def get_or_load_many(
        self,
        ids: Iterable[Id],
        key_of: KeyOf[Id],
        loader: _Rows[Id, T | None],
        **options: Unpack[Options],
    ) -> dict[Id, T]: ...
    def get_or_load_many(
        self,
        ids: Iterable[Id],
        key_of: KeyOf[Id],
        loader: _Rows[Id, Any],
        **options: Unpack[Options],
    ) -> dict[Id, Any]:
        """The rows that exist. `loader` gets the missing ids, and leaves out those with no row."""
        return finish(self._core().get_many(ids, key_of, loader, self._plan(options)))

    def invalidate(self, *keys: Name) -> None:
        """Call it after every commit, inserts included."""
        finish(self._core().invalidate(keys))

    def purge(self, *, tags: Iterable[Name] | None = None, prefix: Name | None = None) -> None:
        """Invalidates every entry with one of the tags, or under the prefix."""
        finish(self._core().purge(tags, prefix))

    def close(self) -> None:
        """Tries pending invalidations once more, and closes Guard's own connections."""
        if core := self._cores.pop(None, None):
            finish(core.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get(self, key: Name, loader: Callable[[], Any], plan: Plan, source: object) -> Any:
        return finish(self._core().get(key, loader, plan, source))

    def _core(self) -> Core:
        if core := self._cores.get(None):
            return core
        with _starting:
            if None not in self._cores:
                self._cores[None] = Core(self, Threads())
                _started.add(self)
            return self._cores[None]


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, and must not keep its leases alive."""
    global _starting
    _starting = threading.Lock()
    for guard in _started:
        guard._backlog.lock = threading.Lock()
        if core := guard._cores.pop(None, None):
            core.router.closed = True
            for link in core.router.links():
                link.connection.disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
