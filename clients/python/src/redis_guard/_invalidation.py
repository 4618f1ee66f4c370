"""Invalidations and purges: retried until acknowledged, and repeated on a primary's successor."""

import os.path
import threading
import time
from collections.abc import Iterable

from ._errors import InvalidationPending, explain, is_refusal, log
from ._link import Address, Request
from ._router import Node, Router, chunks
from ._runtime import Command

TAG, PREFIX = b"TAGS", b"PREFIX"
Purge = tuple[bytes, bytes]
MAX_PREFIX_BYTES = 1024
_MAX_PREFIXES = 100
_KEYS_PER_COMMAND = 200
_REMEMBERED = 100_000
_MINUTE = 60


class Writes:
    """Keys to invalidate, and purges with the primaries that no longer need them."""

    def __init__(self, keys: Iterable[bytes] = (), purges: Iterable[Purge] = ()) -> None:
        # The values' identity tells a write from a later one of the same name.
        self.keys = dict.fromkeys(keys, object())
        self.purges: dict[Purge, set[Address]] = {purge: set() for purge in purges}

    def __len__(self) -> int:
        return len(self.keys) + len(self.purges)

    def add(self, other: "Writes", bound: int, root: bytes) -> None:
        """Past `bound`, purges of a few prefixes stand in for everything."""
        self.keys.update(other.keys)
        self.purges.update(other.purges)
        if len(self) <= bound:
            return
        prefixes = {key[: max(key.rfind(b":") + 1, len(root))] for key in self.keys}
        prefixes |= {name if kind == PREFIX else root for kind, name in self.purges}
        if len(prefixes) > min(_MAX_PREFIXES, bound // 2):
            prefixes = {os.path.commonprefix(list(prefixes)) or b""}  # noqa: RUF071
        self.purges = {(PREFIX, prefix[:MAX_PREFIX_BYTES]): set() for prefix in prefixes}
        self.keys = {}


class Backlog:
    """What a Guard must still write, and what it wrote lately. It outlives an event loop."""

    def __init__(self, root: bytes, bound: int) -> None:
        self.lock = threading.Lock()
        self.pending = Writes()
        self._root = root
        self._bound = bound
        self._recent = [Writes(), Writes()]
        self._turned_at = time.monotonic()

    def hides(self, key: bytes, node: Node | None, *, tagged: bool = False) -> bool:
        """Whether the key's entry may be one that this process has failed to invalidate."""
        with self.lock:
            return key in self.pending.keys or any(
                (key.startswith(name) if kind == PREFIX else tagged)
                and not (node and node.link.address in done)
                for (kind, name), done in self.pending.purges.items()
            )

    def repeat_on(self, router: Router, successor: Node) -> None:
        others = {node.link.address for node in router.primaries if node is not successor}
        with self.lock:
            self._forget_old()
            for recent in self._recent:
                lost = Writes(key for key in recent.keys if router.owner(key) is successor)
                for purge in recent.purges:
                    lost.purges[purge] = others & self.pending.purges.get(purge, others)
                self.pending.add(lost, _REMEMBERED * 2 + self._bound, self._root)

    async def write(self, router: Router, writes: Writes) -> None:
        with self.lock:
            self._forget_old()
            # Noted first, since the primary may be replaced before it replies.
            self._recent[1].add(Writes(writes.keys, writes.purges), _REMEMBERED, self._root)
            # Entries may be rebuilt from a pending key, so a purge must follow that again.
            if self.pending.keys and writes.purges:
                self.pending.add(Writes(purges=writes.purges), self._bound, self._root)
        try:
            errors = await _send(router, writes)
        finally:
            if writes:
                with self.lock:
                    self.pending.add(writes, self._bound, self._root)
        if refusal := next(filter(is_refusal, errors), None):
            raise explain(refusal)
        if writes:
            cause = errors[0] if errors else router.lost
            raise InvalidationPending(f"not acknowledged, and retrying: {cause!r}") from cause

    async def retry(self, router: Router) -> None:
        tried, left = Writes(), Writes()
        with self.lock:
            for copy in (tried, left):
                copy.keys, copy.purges = dict(self.pending.keys), dict(self.pending.purges)
        for refusal in filter(is_refusal, await _send(router, left)):
            log.error("an invalidation is refused for good: %r", refusal)
        with self.lock:
            self._forget_old()
            done = Writes(tried.keys.keys() - left.keys, tried.purges.keys() - left.purges)
            self._recent[1].add(done, _REMEMBERED, self._root)
            for key in done.keys:
                if self.pending.keys.get(key) is tried.keys[key]:
                    del self.pending.keys[key]
            for purge in done.purges:
                if self.pending.purges.get(purge) is tried.purges[purge]:
                    del self.pending.purges[purge]

    def _forget_old(self) -> None:
        # A failover takes time to be noticed, so more than a minute is kept.
        age = time.monotonic() - self._turned_at
        if age > _MINUTE:
            self._recent = [self._recent[1] if age < 3 * _MINUTE else Writes(), Writes()]
            self._turned_at += age


async def _send(router: Router, writes: Writes) -> list[Exception]:
    """Takes out of `writes` what is acknowledged, or refused for good."""
    errors = []
    owed = len(writes.keys)
    deleted = await router.run_grouped(
        writes.keys, _KEYS_PER_COMMAND, lambda keys: (b"GUARD.DEL", *keys)
    )
    for keys, reply in deleted:
        if isinstance(reply, Exception):
            errors.append(reply)
        if _is_settled(router.owner(keys[0]), reply):
            for key in keys:
                del writes.keys[key]
    if not writes.purges:
        return errors
    if len(writes.keys) < owed:
        # A purge that went ahead of these keys has missed what was rebuilt from them.
        for done in writes.purges.values():
            done.clear()

    await (router.locate() if router.is_cluster else router.ready())
    primaries = router.primaries
    everywhere = {node.link.address for node in primaries}
    errors += await _purge(router, primaries, writes.purges)
    if writes.keys:
        return errors
    complete = {purge: done for purge, done in writes.purges.items() if done >= everywhere}
    if len(primaries) > 1:
        # A page on one node may meanwhile have been built from an old list on another.
        again = Writes(purges=complete).purges
        errors += await _purge(router, primaries, again)
        for purge, done in complete.items():
            done &= again[purge]
    for purge, done in complete.items():
        if primaries and done >= everywhere:
            del writes.purges[purge]
    return errors


async def _purge(
    router: Router, nodes: list[Node], purges: dict[Purge, set[Address]], size: int = 1000
) -> list[Exception]:
    sent = []
    for node in nodes:
        due = [purge for purge, done in purges.items() if node.link.address not in done]
        groups = [*chunks([it for it in due if it[0] == TAG], size)]
        groups += chunks([it for it in due if it[0] == PREFIX], 1)
        if groups:
            request = Request(router.runtime, [_command([*group]) for group in groups])
            await node.link.send(request, inline=len(nodes) == 1)
            sent.append((node, groups, request))
    errors = []
    for node, groups, request in sent:
        for group, reply in zip(groups, await request.wait(), strict=True):
            if len(group) > 1 and is_refusal(reply):
                errors += await _purge(router, [node], {it: purges[it] for it in group}, 1)
                continue
            if isinstance(reply, Exception):
                errors.append(reply)
            if _is_settled(node, reply):
                for purge in group:
                    purges[purge].add(node.link.address)
    return errors


def _command(purges: list[Purge]) -> Command:
    if purges[0][0] == PREFIX:
        return (b"GUARD.PURGE", *purges[0])
    return (b"GUARD.PURGE", TAG, len(purges), *(tag for _, tag in purges))


def _is_settled(node: Node | None, reply: object) -> bool:
    """A refused login says nothing about the write itself, which is tried again."""
    if not isinstance(reply, Exception):
        return True
    return is_refusal(reply) and node is not None and not node.link.down
