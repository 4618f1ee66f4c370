"""One call's way from the server's answers to its values: wait, load, fill or refresh."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ._codec import TAGGED, UNCACHEABLE
from ._errors import Unavailable, explain, is_refusal, log
from ._leases import Answer, Lease, Ticket, answers_of
from ._options import Plan, Tagged, full_tags, millis
from ._outage import FULL
from ._runtime import Command

if TYPE_CHECKING:
    from ._core import Core

Load = Callable[[list[bytes]], Awaitable[list[Any]]]

# The keys of each loader that the caller is inside. A set is emptied when its loader ends, since
# the tasks that it started live on with its context.
loading: contextvars.ContextVar[tuple[set[bytes], ...]] = contextvars.ContextVar(
    "redis_guard.loading", default=()
)

_MAX_DEPTH = 16
_MAX_KEYS = 10_000
_MAX_TAGS = 1000
_MAX_TAGS_TIMES_KEY = 2 << 20
_MAX_DISCARDS = 3
_MAX_REFRESHES = 64
_REPEAT_AFTER = 1


def depth() -> int:
    return min(sum(map(bool, loading.get())), _MAX_DEPTH)


def _is_own(key: bytes) -> bool:
    """Whether the caller is inside this key's loader, and so would wait for itself."""
    return any(key in keys for keys in loading.get())


def read_options(plan: Plan) -> Command:
    return (*plan.read, b"DEPTH", depth()) if loading.get() else plan.read


class Read:
    def __init__(self, core: "Core", plan: Plan, load: Load, loader: object) -> None:
        self._core = core
        self._plan = plan
        self._load = load
        self._loader = loader
        self._deadline = time.monotonic() + plan.wait
        self._ticket: Ticket | None = None
        self._values: dict[bytes, Any] = {}
        self._discards: dict[bytes, int] = {}
        # Each key without a value is in one of these.
        self._ask_at: dict[bytes, float] = {}
        self._leases: list[Lease] = []
        self._unguarded: list[bytes] = []
        self._uncached: list[bytes] = []
        # And these are still to be done.
        self._refreshes: list[Lease] = []
        self._undecodable: list[tuple[bytes, Command]] = []

    async def run(self, keys: Iterable[bytes], answers: Sequence[Answer] = ()) -> dict[bytes, Any]:
        self._ask_at = dict.fromkeys(keys, 0.0)
        try:
            answers = answers or await self._ask()
            while True:
                self._accept_all(answers)
                await self._act()
                if not self._ask_at:
                    return self._values
                answers = await self._wait()
        finally:
            self._core.leases.end(self._leases + self._refreshes)
            if self._ticket:
                self._core.inbox.close(self._ticket)

    async def _wait(self) -> list[Answer]:
        self._ticket = ticket = self._ticket or self._core.inbox.open()
        if not ticket.answers and (pause := min(self._ask_at.values()) - time.monotonic()) > 0:
            await self._core.inbox.wait(ticket, pause)
        return ticket.take() or await self._ask()

    async def _ask(self) -> list[Answer]:
        core, now, options = self._core, time.monotonic(), read_options(self._plan)
        if self._ticket and now < self._deadline:
            wait = millis(self._deadline - now)
            options += (b"WAIT", wait, b"INBOX", core.inbox.name, self._ticket.name)

        def read(keys: Sequence[bytes]) -> Command:
            head = (b"GUARD.GET",) if len(keys) == 1 else (b"GUARD.MGET", len(keys))
            return (*head, *keys, *options)

        due = {key: core.hides(key) for key, at in self._ask_at.items() if at <= now}
        answers: list[Answer] = [(key, None) for key, hidden in due.items() if hidden]
        keys = (key for key, hidden in due.items() if not hidden)
        for group in await core.router.run_grouped(keys, _MAX_KEYS, read, core.leases.abandoned):
            answers += answers_of(*group)
        return answers

    def _accept_all(self, answers: Sequence[Answer]) -> None:
        unused, taken = [], 0
        try:
            for key, reply in answers:
                if self._ask_at.pop(key, None) is None:
                    unused.append((key, reply))
                elif type(reply) is bytes:  # Most replies, which `match` is slow to find.
                    self._decode(key, reply, "hit")
                else:
                    self._accept(key, reply)
                taken += 1
        finally:
            self._core.leases.decline([*unused, *answers[taken:]])

    def _accept(self, key: bytes, reply: Any) -> None:
        core = self._core
        match reply:
            case bytes(data) | [b"hit", data]:
                self._decode(key, data, "hit")
            case [b"stale", data]:
                self._decode(key, data, "stale")
            case [b"refresh", data, token]:
                # Either way the lease replaces what the key holds.
                is_usable = self._decode(key, data, "stale", leased=True)
                self._hold(self._refreshes if is_usable else self._leases, key, token)
            case [b"lease", token]:
                self._hold(self._leases, key, token)
            case [b"null", _] if not core.hides(key, tagged=True):
                self._values[key] = None
                core.report("null", key)
            case [b"retry", _, b"loading"] if _is_own(key):
                self._uncached.append(key)
            case [b"retry", ms, b"loading" | b"limit"] if time.monotonic() < self._deadline:
                pause = ms / 1000 if self._ticket else 0
                self._ask_at[key] = min(time.monotonic() + pause, self._deadline)
                if not self._ticket:
                    core.report("wait", key)
            case [b"retry", _, reason]:
                error = Unavailable(reason.decode())
                core.report("unavailable", key, error=error)
                raise error
            case [b"wait", _]:
                self._ask_at[key] = min(time.monotonic() + _REPEAT_AFTER, self._deadline)
                core.inbox.listen_for(key)
            case _ if is_refusal(reply):
                raise explain(reply)
            case _:
                self._bypass(key)

    def _bypass(self, key: bytes) -> None:
        (self._uncached if _is_own(key) else self._unguarded).append(key)

    def _hold(self, leases: list[Lease], key: bytes, token: bytes) -> None:
        leases.append((key, token))
        self._core.leases.renew_until[key, token] = time.monotonic() + self._plan.load_timeout

    def _decode(self, key: bytes, data: bytes, event: str, *, leased: bool = False) -> bool:
        core = self._core
        if data == UNCACHEABLE or (data.startswith(TAGGED) and core.hides(key, tagged=True)):
            if not leased:
                self._uncached.append(key) if data == UNCACHEABLE else self._bypass(key)
            return False
        try:
            if self._ticket:
                with core.inbox.decoding:
                    self._values[key] = core.codec.decode(data, self._loader)
            else:
                self._values[key] = core.codec.decode(data, self._loader)
        except Exception as error:
            log.info("reloading %.200r, which cannot be decoded: %r", core.name(key), error)
            core.report("undecodable", key, error=error)
            if leased:
                return False
            self._discards[key] = self._discards.get(key, 0) + 1
            # During a deploy, processes of the other version may keep winning the lease.
            if self._discards[key] > _MAX_DISCARDS:
                self._bypass(key)
            else:
                self._undecodable.append((key, (b"GUARD.DISCARD", key, data)))
                self._ask_at[key] = 0
            return False
        core.report(event, key)
        return True

    async def _act(self) -> None:
        core = self._core
        if self._refreshes and self._plan.background:
            leases, self._refreshes = self._refreshes, []
            if len(core.refreshes) < _MAX_REFRESHES:
                core.refreshes.add(leases[0])
                behind = Read(core, self._plan, self._load, self._loader)
                core.runtime.spawn(behind._refresh_behind(leases), contextvars.copy_context())
            else:
                core.leases.end(leases)
        if self._leases:
            await self._fill(self._leases)
            self._leases = []
        if self._refreshes:
            try:
                await self._fill(self._refreshes)
            except Exception:
                log.warning("a refresh failed", exc_info=True)
            self._refreshes = []
        if self._undecodable:
            await core.router.run(self._undecodable)
            self._undecodable = []
        in_outage = bool(self._unguarded)
        while self._unguarded:
            keys, self._unguarded = self._unguarded, []
            for key in keys:
                core.report("outage", key)
            shared = await core.outage.share(keys, self._plan, depth(), self._load_to_share)
            for key, reply in shared.items():
                if reply is None:
                    self._values[key] = None
                else:
                    self._accept(key, reply)
        if self._uncached:
            keys, self._uncached = self._uncached, []
            place = await core.outage.admit(depth()) if in_outage else object()
            if not place:
                self._accept(keys[0], FULL)
            await self._run_loader(keys, place)

    async def _refresh_behind(self, leases: list[Lease]) -> None:
        try:
            await self._fill(leases)
        except asyncio.CancelledError:
            raise
        except BaseException:
            log.warning("a refresh failed", exc_info=True)
        finally:
            self._core.refreshes.discard(leases[0])

    async def _fill(self, leases: list[Lease]) -> None:
        core = self._core
        try:
            try:
                tags = await self._run_loader([key for key, _ in leases], object())
            except Exception as error:
                if self._plan.is_failure(error):
                    core.leases.end(leases, b"GUARD.FAIL")
                raise
            fills = [(key, self._fill_for(key, token, tags[key])) for key, token in leases]
            for lease, reply in zip(leases, await core.router.run(fills), strict=True):
                if not isinstance(reply, Exception):
                    core.leases.renew_until.pop(lease, None)
                    continue
                core.report("fill_error", lease[0], error=reply)
                if is_refusal(reply):
                    log.error("cannot store %.200r: %r", core.name(lease[0]), reply)
        finally:
            core.leases.end(leases)

    def _fill_for(self, key: bytes, token: bytes, tags: list[bytes]) -> Command:
        data = self._encode(key, tags)
        if data == UNCACHEABLE:
            # This tells all the waiters at once to load for themselves, and then it is gone.
            brief = (b"PX", 1, b"JITTER", 0, b"STALE", 0, b"AHEAD", 0)
            return (b"GUARD.SETJ", key, UNCACHEABLE, b"LEASE", token, *brief)
        tail: Command = (b"LEASE", token, b"TAGS", len(tags), *tags)
        if data is None:
            return (b"GUARD.SETNULL", key, *self._plan.null, *tail)
        return (b"GUARD.SETJ", key, TAGGED + data if tags else data, *self._plan.value, *tail)

    def _encode(self, key: bytes, tags: list[bytes]) -> bytes | None:
        value = self._values[key]
        try:
            if len(tags) > (most := min(_MAX_TAGS, _MAX_TAGS_TIMES_KEY // (len(key) or 1))):
                raise ValueError(f"it has {len(tags)} tags, and this key may have {most}")
            return None if value is None else self._core.codec.encode(value)
        except Exception as error:
            log.warning("the value of %.200r is not cached: %s", self._core.name(key), error)
            self._core.report("uncacheable", key, error=error)
            return UNCACHEABLE

    async def _load_to_share(self, keys: list[bytes], place: object) -> list[Any]:
        await self._run_loader(keys, place)
        return [self._encode(key, []) for key in keys]

    async def _run_loader(self, keys: list[bytes], place: object) -> dict[bytes, list[bytes]]:
        """Notes the keys' values, and gives their tags. `place` counts towards the outage cap."""
        core, own, began = self._core, set(keys), time.monotonic()
        running = core.outage.running[depth()]
        outer = loading.set((*filter(None, loading.get()), own))
        running.add(place)
        try:
            rows = await self._load(keys)
        except Exception as error:
            core.report("load_error", keys[0], time.monotonic() - began, error)
            raise
        finally:
            running.discard(place)
            own.clear()
            loading.reset(outer)
        core.report("load", keys[0], time.monotonic() - began)
        return {key: self._note(key, row) for key, row in zip(keys, rows, strict=True)}

    def _note(self, key: bytes, row: Any) -> list[bytes]:
        tags = self._plan.tags
        if isinstance(row, Tagged):
            row, tags = row.value, tags + full_tags(self._core.prefix, row.tags)
        self._values[key] = row
        return list(dict.fromkeys(tags))
