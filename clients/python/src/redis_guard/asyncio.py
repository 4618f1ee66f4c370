"""Guard for asyncio."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from ._cached import Cached, decorator
from ._core import Core, Settings
from ._errors import GuardError, InvalidationPending, Unavailable
from ._options import Event, Id, KeyOf, Name, Options, Plan, Tagged
from ._runtime import Tasks

__all__ = ["Event", "Guard", "GuardError", "InvalidationPending", "Tagged", "Unavailable"]

P = ParamSpec("P")
T = TypeVar("T")
_Rows = Callable[[list[Id]], Awaitable[Mapping[Id, T]]]
_Cached = Cached[P, Coroutine[Any, Any, T], Coroutine[Any, Any, None]]


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[Tagged[T]]], /) -> _Cached[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> _Cached[P, T]: ...


class Guard(Settings):
    """A cache on a `redis.asyncio.Redis` or `RedisCluster`. Make one, and share it."""

    _is_async = True

    def cached(
        self, key: str, *, ignore: Iterable[str] = (), **options: Unpack[Options]
    ) -> _Decorator:
        """Caches an async function, as `redis_guard.Guard.cached` does a plain one."""
        return decorator(self, key, ignore, options)

    @overload
    async def get_or_load(
        self, key: Name, loader: Callable[[], Awaitable[Tagged[T]]], **options: Unpack[Options]
    ) -> T: ...
    @overload
    async def get_or_load(
        self, key: Name, loader: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> T: ...
    async def get_or_load(
        self, key: Name, loader: Callable[[], Any], **options: Unpack[Options]
    ) -> Any:
        """The cached value, or else the loader's. None is "no such row", and is cached too."""
        return await self._core().get(key, loader, self._plan(options), loader)

    @overload
    async def get_or_load_many(
        self,
        ids: Iterable[Id],
        key_of: KeyOf[Id],
        loader: _Rows[Id, Tagged[T | None]],
        **options: Unpack[Options],
    ) -> dict[Id, T]: ...
    @overload
    async def get_or_load_many(
        self,
        ids: Iterable[Id],
        key_of: KeyOf[Id],
        loader: _Rows[Id, T | None],
        **options: Unpack[Options],
    ) -> dict[Id, T]: ...
    async def get_or_load_many(
        self,
        ids: Iterable[Id],
        key_of: KeyOf[Id],
        loader: _Rows[Id, Any],
        **options: Unpack[Options],
    ) -> dict[Id, Any]:
        """The rows that exist. `loader` gets the missing ids, and leaves out those with no row."""
        return await self._core().get_many(ids, key_of, loader, self._plan(options))

    async def invalidate(self, *keys: Name) -> None:
        """Call it after every commit, inserts included. Cancelling it does not stop it."""
        await self._core().invalidate(keys)

    async def purge(
        self, *, tags: Iterable[Name] | None = None, prefix: Name | None = None
    ) -> None:
        """Invalidates every entry with one of the tags, or under the prefix."""
        await self._core().purge(tags, prefix)

    async def aclose(self) -> None:
        """Tries pending invalidations once more, and closes Guard's own connections."""
        if core := self._cores.pop(asyncio.get_running_loop(), None):
            await core.close()
            assert isinstance(core.runtime, Tasks)
            await core.runtime.cancel_all()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _get(self, key: Name, loader: Callable[[], Any], plan: Plan, source: object) -> Any:
        return await self._core().get(key, loader, plan, source)

    def _core(self) -> Core:
        """A connection belongs to one event loop, so each loop gets its own."""
        loop = asyncio.get_running_loop()
        core = self._cores.get(loop)
        if core is None or core.router.closed:
            for other, ended in list(self._cores.items()):
                if ended.router.closed:
                    self._cores.pop(other, None)
            core = self._cores[loop] = Core(self, Tasks())
        return core
