"""One connection that all callers share: what they queue during a round trip goes in the next.

The application's pool would not do. It retries silently, closes a connection when its caller is
cancelled, and lets idle ones time out, and each of those ends the leases bound to the connection.
"""

import threading
from collections.abc import Callable
from typing import Any

from redis import exceptions

from ._errors import log
from ._runtime import Command, Runtime

Address = tuple[str, int]
OnReply = Callable[[Command, Any], None]


class Request:
    """Commands and their replies. An error is a reply like any other."""

    __slots__ = ("_abandoned", "_done", "commands", "replies")

    def __init__(self, runtime: Runtime, commands: list[Command]) -> None:
        self.commands = commands
        self.replies: list[Any] | None = None
        self._done = runtime.signal()
        self._abandoned: OnReply | None = None

    def answer(self, replies: list[Any]) -> None:
        self.replies = replies
        self._done.set()
        if self._abandoned:
            self.abandon(self._abandoned)

    def abandon(self, on_reply: OnReply | None) -> None:
        """The caller has gone, so `on_reply` gets the replies, at least once."""
        self._abandoned = on_reply
        if on_reply and self.replies:
            for command, reply in zip(self.commands, self.replies, strict=True):
                on_reply(command, reply)

    async def wait(self) -> list[Any]:
        while self.replies is None:
            await self._done.wait()
        return self.replies


class Link:
    def __init__(self, runtime: Runtime, address: Address, connection: Any, timeout: float) -> None:
        self.address = address
        self.connection = connection
        self.down: Exception | None = None
        self._runtime = runtime
        self._timeout = timeout
        self._lock = threading.Lock()
        self._queue: list[Request] = []
        self._busy = self._connected = self._closed = False

    async def call(self, command: Command) -> Any:
        """Asks even if the link is down, and brings it up if the server can be used again."""
        request = Request(self._runtime, [command])
        await self.send(request, probe=True)
        (reply,) = await request.wait()
        if self.down and reply is not self.down and not self._closed:
            log.info("Redis at %s:%s is back", *self.address)
            self.down = None
        return reply

    async def send(self, request: Request, *, inline: bool = True, probe: bool = False) -> None:
        """With `inline`, a thread that finds the link idle makes the round trip itself."""
        if self.down and (self._closed or not probe):
            request.answer([self.down] * len(request.commands))
            return
        with self._lock:
            self._queue.append(request)
            was_busy, self._busy = self._busy, True
        if was_busy:
            return
        try:
            if inline and self._runtime.blocks:
                await self._round_trip()
        finally:
            if self._stays_busy():
                self._runtime.spawn(self._pump())

    async def close(self) -> None:
        self._closed = True
        self._fail([], exceptions.ConnectionError("the connection is closed"))
        await self._runtime.disconnect(self.connection)

    def _stays_busy(self) -> bool:
        with self._lock:
            self._busy = bool(self._queue)
            return self._busy

    async def _pump(self) -> None:
        await self._round_trip()
        while self._stays_busy():
            await self._round_trip()

    async def _round_trip(self) -> None:
        with self._lock:
            batch, self._queue = self._queue, []
        try:
            replies = await self._exchange([it for request in batch for it in request.commands])
        except BaseException as error:
            await self._runtime.disconnect(self.connection)
            self._connected = False
            if isinstance(error, Exception) and not self._runtime.is_interruption(error):
                self._fail(batch, error)
                return
            # The others' requests outlive the thread that was interrupted while it sent them.
            with self._lock:
                self._queue[:0] = batch
            raise
        end = 0
        for request in batch:
            start, end = end, end + len(request.commands)
            request.answer(replies[start:end])

    async def _exchange(self, commands: list[Command]) -> list[Any]:
        if self._closed:
            raise exceptions.ConnectionError("the connection is closed")
        try:
            replies = await self._runtime.exchange(self.connection, commands, self._timeout)
        except exceptions.ConnectionError:
            if not self._connected:
                raise
            # A closed connection is no outage. Its leases went with it, so a repeat is safe.
            self._connected = False
            await self._runtime.disconnect(self.connection)
            return await self._exchange(commands)
        self._connected = True
        for reply in replies:
            # Connecting again may find the new primary behind the same name.
            if type(reply) is exceptions.ReadOnlyError:
                raise reply
        return replies

    def _fail(self, batch: list[Request], error: Exception) -> None:
        if not self.down and not self._closed:
            log.warning("cannot use Redis at %s:%s: %r", *self.address, error)
        self.down = error
        with self._lock:
            batch, self._queue = batch + self._queue, []
        for request in batch:
            request.answer([error] * len(request.commands))
