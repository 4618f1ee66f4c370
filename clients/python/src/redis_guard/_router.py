"""Takes each command to its key's primary, and notices when a primary is replaced."""

import random
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from redis import exceptions
from redis.crc import key_slot

from ._driver import Dialer, Driver
from ._errors import GuardError, is_refusal, log
from ._link import Address, Link, OnReply, Request
from ._runtime import Command, Job, Runtime, Signal

T = TypeVar("T")
_SLOTS = 16384
_MAX_REDIRECTS = 5
_RETIRE_AFTER = 120


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Node:
    def __init__(self, link: Link, listener: Link) -> None:
        self.link = link
        self.listener = listener
        self.term: bytes | None = None
        self.routing_key: bytes | None = None
        self.needed_at = time.monotonic()


class Router:
    def __init__(
        self, runtime: Runtime, driver: Driver, timeout: float, replaced: Callable[[Node], None]
    ) -> None:
        self.runtime = runtime
        self.is_cluster = bool(driver.cluster)
        self.primaries: list[Node] = []
        self.nodes: dict[Address, Node] = {}
        self.closed = False
        self.lost: Exception = exceptions.ConnectionError("no primary is known")
        self._driver = driver
        self._timeout = timeout
        self._replaced = replaced
        self._lock = threading.Lock()
        self._chores: set[Hashable] = set()
        self._owners: list[Node | None] = [None] * (_SLOTS if self.is_cluster else 1)
        self._sentinels = [self._link(it, it.address, timeout) for it in driver.sentinels]
        self._early: list[Signal] | None = []

    def owner(self, key: bytes) -> Node | None:
        return self._owners[key_slot(key) if self.is_cluster else 0]

    def links(self) -> list[Link]:
        nodes = list(self.nodes.values())
        return self._sentinels + [link for node in nodes for link in (node.link, node.listener)]

    async def ready(self) -> None:
        """Waits for the first search for the primaries."""
        signal = self.runtime.signal()
        with self._lock:
            if self._early is None:
                return
            self._early.append(signal)
        await signal.wait(self._timeout)

    async def call(self, key: bytes, command: Command, abandoned: OnReply | None = None) -> Any:
        """`run` for one command, with less to do."""
        if node := self.owner(key):
            request = Request(self.runtime, [command])
            try:
                await node.link.send(request)
                (reply,) = request.replies or await request.wait()
            except BaseException:
                request.abandon(abandoned)
                raise
            if not isinstance(reply, exceptions.AskError):
                return reply
        return (await self.run([(key, command)], abandoned))[0]

    async def run(
        self, calls: Sequence[tuple[bytes, Command]], abandoned: OnReply | None = None
    ) -> list[Any]:
        """A reply or an error for each key's command. The nodes are asked at the same time."""
        await self.ready()
        replies: list[Any] = [self.lost] * len(calls)
        hops = [(index, self.owner(key), False) for index, (key, _) in enumerate(calls)]
        requests: list[Request] = []
        try:
            for _ in range(_MAX_REDIRECTS):
                plans: dict[Node, list[tuple[int | None, Command]]] = {}
                for index, node, asking in hops:
                    if node and asking:
                        plans.setdefault(node, []).append((None, (b"ASKING",)))
                    if node:
                        plans.setdefault(node, []).append((index, calls[index][1]))
                hops, first = [], len(requests)
                for node, plan in plans.items():
                    requests.append(Request(self.runtime, [command for _, command in plan]))
                    await node.link.send(requests[-1], inline=len(plans) == 1)
                for (node, plan), request in zip(plans.items(), requests[first:], strict=True):
                    for (at, _command), reply in zip(plan, await request.wait(), strict=True):
                        if at is None:
                            continue
                        replies[at] = reply
                        if isinstance(reply, exceptions.AskError) and self.is_cluster:
                            hops.append((at, *self._follow(node, reply)))
                        elif isinstance(reply, exceptions.AskError):
                            replies[at] = GuardError("the server is in a cluster: use RedisCluster")
                if not hops:
                    break
        except BaseException:
            for request in requests:
                request.abandon(abandoned)
            raise
        return replies

    async def run_grouped(
        self,
        keys: Iterable[bytes],
        size: int,
        command: Callable[[Sequence[bytes]], Command],
        abandoned: OnReply | None = None,
    ) -> list[tuple[Sequence[bytes], Any]]:
        """Sends keys in groups that share a slot, and one by one if a group is turned down."""
        slots: dict[int, list[bytes]] = {}
        for key in keys:
            slots.setdefault(key_slot(key) if self.is_cluster else 0, []).append(key)
        groups = [group for slot in slots.values() for group in chunks(slot, size)]
        done: list[tuple[Sequence[bytes], Any]] = []
        try:
            while groups:
                replies = await self.run([(it[0], command(it)) for it in groups], abandoned)
                sent, groups = groups, []
                for group, reply in zip(sent, replies, strict=True):
                    moving = isinstance(reply, exceptions.TryAgainError)
                    if len(group) > 1 and (moving or is_refusal(reply)):
                        groups.extend([key] for key in group)
                    else:
                        done.append((group, reply))
        except BaseException:
            for group, reply in done if abandoned else ():
                abandoned(command(group), reply)  # type: ignore[misc]
            raise
        return done

    async def listen(self, node: Node, link: Link, inbox: bytes, wait: bytes) -> Any:
        if node.routing_key is None:
            start = random.randrange(10**9)
            keys = (b"%d" % n for n in range(start, start + 10 * _SLOTS))
            owned = (key for key in keys if self.owner(key) is node)
            node.routing_key = next(owned, None) if node in self.primaries else None
        reply = await link.call((b"GUARD.LISTEN", node.routing_key or b"0", inbox, b"WAIT", wait))
        if isinstance(reply, Exception) and self.is_cluster and node in self.primaries:
            node.routing_key = None
            self.chore(self.locate)
        return reply

    def tick(self) -> None:
        if self._sentinels or not all(self._owners):
            self.chore(self.locate)
        # Until the slots are known, a seed would redirect its check, and so seem to have been down.
        for node in list(self.nodes.values()) if self.primaries else ():
            self.chore(self._check, node)

    def chore(self, work: Callable[..., Job], *args: Hashable) -> None:
        """Runs `work` in the background, unless it is running already."""

        async def run() -> None:
            try:
                await work(*args)
            except Exception:
                log.exception("background work failed")
            finally:
                self._chores.discard((work, args))

        with self._lock:
            if self.closed or (work, args) in self._chores:
                return
            self._chores.add((work, args))
        self.runtime.spawn(run())

    async def locate(self) -> None:
        """Finds the primaries.

        redis-py's own search waits on a hung node for as long as the application's timeout, and
        learns of a Sentinel's promotion only when every replica has followed.
        """
        if self.is_cluster:
            ranges = await self._ask_cluster()
        elif self._sentinels:
            ranges = await self._ask_sentinels()
        else:
            ranges = [(0, 0, self._driver.dial.address)]
        if ranges:
            owners: list[Node | None] = [None] * len(self._owners)
            for first, last, address in ranges:
                owners[first : last + 1] = [self._node(address)] * (last + 1 - first)
            before, self._owners = self.primaries, owners
            self.primaries = list(dict.fromkeys(self._node(address) for *_, address in ranges))
            for node in set(self.primaries).difference(before):
                node.term = b"" if before else None
                self.chore(self._check, node)
        with self._lock:
            early, self._early = self._early or [], None
        for signal in early:
            signal.set()

    async def close(self) -> None:
        self.closed = True
        for link in self.links():
            await link.close()

    async def _ask_sentinels(self) -> list[tuple[int, int, Address]]:
        for link in sorted(self._sentinels, key=lambda it: bool(it.down)):
            reply = await link.call((b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", self._driver.service))
            if isinstance(reply, list):
                return [(0, 0, (self._driver.forced_host or reply[0].decode(), int(reply[1])))]
            self.lost = reply or GuardError(f"no Sentinel knows {self._driver.service!r}")
        return []

    async def _ask_cluster(self) -> list[tuple[int, int, Address]]:
        healthy = [node.link.address for node in self.primaries if not node.link.down]
        for host, port in random.sample(healthy, len(healthy)) + self._driver.seeds:
            reply = await self._node((host, port)).link.call((b"CLUSTER", b"SLOTS"))
            if isinstance(reply, Exception):
                self.lost = reply
            elif reply:
                remap = self._driver.cluster.remap_host_port
                shards = [
                    [remap((it[0] or b"").decode() or host, it[1]) for it in row[2:]]
                    for row in reply
                ]
                known = [it for shard in shards for it in shard] + self._driver.seeds
                self._driver.seeds = list(dict.fromkeys(known))
                return [(row[0], row[1], it[0]) for row, it in zip(reply, shards, strict=True)]
        return []

    def _follow(self, source: Node, redirect: Any) -> tuple[Node, bool]:
        host = redirect.host or source.link.address[0]
        node = self._node(self._driver.cluster.remap_host_port(host, redirect.port))
        is_moved = isinstance(redirect, exceptions.MovedError)
        if is_moved:
            self._owners[redirect.slot_id] = node
            self.chore(self.locate)
        return node, not is_moved

    async def _check(self, node: Node) -> None:
        """Also keeps the connection, and so its leases, from the server's idle timeout."""
        if node in self.primaries:
            node.needed_at = time.monotonic()
        elif time.monotonic() > node.needed_at + _RETIRE_AFTER:
            del self.nodes[node.link.address]
            await node.link.close()
            await node.listener.close()
            return
        reply = await self.listen(node, node.link, b"term", b"0")
        if isinstance(reply, Exception):
            node.term = node.term or b""
            return
        before, node.term = node.term, reply[0]
        if before not in (None, node.term):
            self._replaced(node)

    def _node(self, address: Address) -> Node:
        with self._lock:
            if address not in self.nodes:
                dial, timeout = self._driver.dial, self._timeout
                # A listener is silent for up to a second by design.
                links = (self._link(dial, address, it) for it in (timeout, timeout + 1))
                self.nodes[address] = Node(*links)
            self.nodes[address].needed_at = time.monotonic()
            return self.nodes[address]

    def _link(self, dial: Dialer, address: Address, timeout: float) -> Link:
        connection = dial(address, timeout if self.runtime.blocks else None)
        return Link(self.runtime, address, connection, timeout)
