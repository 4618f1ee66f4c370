"""A Guard's settings, and its working parts in one process or on one event loop."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Unpack

from ._codec import Codec
from ._driver import Driver
from ._errors import log
from ._invalidation import MAX_PREFIX_BYTES, PREFIX, TAG, Backlog, Writes
from ._leases import Inbox, Lease, Leases
from ._options import (
    Duration,
    Event,
    Name,
    OnEvent,
    Options,
    Plan,
    full_key,
    full_tags,
    listed,
    seconds,
    to_bytes,
)
from ._outage import Outage
from ._read import Read, read_options
from ._router import Node, Router
from ._runtime import Runtime

# A lease of the shortest `hold` is renewed twice, and a new primary is noticed within a second.
_TICK = 0.4


class Settings:
    _is_async: ClassVar[bool]

    def __init__(
        self,
        client: Any,
        *,
        prefix: Name = "",
        timeout: Duration = 1,
        outage_loads: int = 8,
        pending_keys: int = 100_000,
        types: Iterable[type] = (),
        on_event: OnEvent | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Caches in the Redis of `client`, with its address, login, database and TLS settings.

        Args:
            prefix: put before every key and tag.
            timeout: how long Redis may be silent before it counts as down.
            outage_loads: loads at once in this process while Redis is down.
            pending_keys: failed invalidations to keep, before their prefixes are purged instead.
            types: further classes that entries may hold. Already allowed are those in a loader's
                return annotation (or, if it has none, named in its code), with their fields'
                classes and subclasses, and those that this process has stored.
            on_event: called with each `Event`, for metrics.
            options: the defaults of every call.
        """
        for name, count in ("outage_loads", outage_loads), ("pending_keys", pending_keys):
            if type(count) is not int or count < 0:
                raise ValueError(f"{name} must be a whole number from 0, not {count!r}")
        if on_event is not None and not callable(on_event):
            raise TypeError(f"on_event must be a function, not {on_event!r}")
        self._driver = Driver(client, is_async=self._is_async)
        self._prefix = to_bytes("prefix", prefix)
        self._timeout = seconds("timeout", timeout, 0.001, 3600) or 1
        self._outage_loads = outage_loads
        self._on_event = on_event
        self._codec = Codec(types)
        self._backlog = Backlog(self._prefix, pending_keys)
        self._defaults = options
        self._default_plan = Plan(self._prefix, options)
        self._cores: dict[Hashable, Core] = {}

    def _plan(self, options: Options) -> Plan:
        if not options:
            return self._default_plan
        given: Any = {name: value for name, value in options.items() if value is not None}
        plan = Plan(self._prefix, {**self._defaults, "tags": (), **given})
        plan.tags += self._default_plan.tags
        return plan


class Core:
    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        self.runtime = runtime
        self.prefix = settings._prefix
        self.codec = settings._codec
        self.router = Router(runtime, settings._driver, settings._timeout, self._replaced)
        self.leases = Leases(self.router)
        self.inbox = Inbox(self.router, self.leases)
        self.outage = Outage(runtime, settings._outage_loads)
        self.refreshes: set[Lease] = set()
        self._backlog = settings._backlog
        self._on_event = settings._on_event
        self._guard = weakref.ref(settings)
        self._stopped = runtime.signal()
        runtime.spawn(self._keep())

    async def get(self, name: Name, loader: Callable[[], Any], plan: Plan, source: object) -> Any:
        """`source` is the function whose annotations and names say which classes may be built."""
        key, reply = full_key(self.prefix, name), None
        if not self.hides(key):
            read = (b"GUARD.GET", key, *read_options(plan))
            reply = await self.router.call(key, read, self.leases.abandoned)
        if type(reply) is bytes and not self._backlog.pending.purges:
            try:
                value = self.codec.decode(reply, source)
            except Exception:
                pass  # `Read` knows what to do.
            else:
                self.report("hit", key)
                return value

        async def load(_: list[bytes]) -> list[Any]:
            return [await self.runtime.result_of(loader())]

        return (await Read(self, plan, load, source).run([key], [(key, reply)]))[key]

    async def get_many(
        self, ids: Iterable[Any], key_of: Callable[[Any], Name], loader: Any, plan: Plan
    ) -> dict[Any, Any]:
        id_of: dict[bytes, Any] = {}
        for it in listed("ids", ids):
            other = id_of.setdefault(full_key(self.prefix, key_of(it)), it)
            if other != it:
                raise ValueError(f"key_of gives {other!r} and {it!r} the same key")
        if len(set(id_of.values())) < len(id_of):
            raise ValueError("ids has equal ids with different keys, such as 1 and True")

        async def load(keys: list[bytes]) -> list[Any]:
            rows = await self.runtime.result_of(loader([id_of[key] for key in keys]))
            if not isinstance(rows, Mapping):
                raise TypeError(f"loader must return a dict by id, not {type(rows).__name__}")
            # Or a row that exists would be cached as absent.
            absent = {str(it): it for it in map(id_of.get, keys) if it not in rows}
            for it in rows if absent else ():
                if str(it) in absent:
                    raise TypeError(f"loader got the id {absent[str(it)]!r}, but returned {it!r}")
            return [rows.get(id_of[key]) for key in keys]

        values = await Read(self, plan, load, loader).run(id_of)
        return {it: values[key] for key, it in id_of.items() if values[key] is not None}

    async def invalidate(self, keys: Iterable[Name]) -> None:
        await self._backlog.write(self.router, Writes(full_key(self.prefix, it) for it in keys))

    async def purge(self, tags: Iterable[Name] | None, prefix: Name | None) -> None:
        if tags is None and prefix is None:
            raise TypeError("purge needs tags or a prefix")
        purges = [(TAG, tag) for tag in full_tags(self.prefix, () if tags is None else tags)]
        if prefix is not None:
            full = self.prefix + to_bytes("prefix", prefix)
            if len(full) > MAX_PREFIX_BYTES:
                raise ValueError(f"prefix must be at most {MAX_PREFIX_BYTES} bytes")
            purges.append((PREFIX, full))
        await self._backlog.write(self.router, Writes(purges=purges))

    async def close(self) -> None:
        if self._backlog.pending:
            await self._backlog.retry(self.router)
        if left := len(self._backlog.pending):
            log.error("closing with %d invalidations that Redis has not acknowledged", left)
        await self.router.close()
        self._stopped.set()

    def hides(self, key: bytes, *, tagged: bool = False) -> bool:
        pending = self._backlog.pending
        if not (pending.keys or pending.purges):
            return False
        return self._backlog.hides(key, self.router.owner(key), tagged=tagged)

    def name(self, key: bytes) -> str:
        return key[len(self.prefix) :].decode(errors="backslashreplace")

    def report(
        self, kind: str, key: bytes, seconds: float = 0, error: BaseException | None = None
    ) -> None:
        if self._on_event:
            try:
                self._on_event(Event(kind, self.name(key), seconds, error))
            except Exception:
                log.exception("on_event failed")

    def _replaced(self, successor: Node) -> None:
        self._backlog.repeat_on(self.router, successor)
        self.router.chore(self._backlog.retry, self.router)

    async def _keep(self) -> None:
        try:
            while (self._guard() or self._backlog.pending) and not self.router.closed:
                self.router.tick()
                self.leases.renew()
                if self._backlog.pending:
                    self.router.chore(self._backlog.retry, self.router)
                await self._stopped.wait(_TICK)
        finally:
            await self.router.close()
