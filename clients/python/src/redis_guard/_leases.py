"""The leases that this process holds, and the inbox through which it waits for others' loads."""

import itertools
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ._errors import is_refusal, log
from ._router import Node, Router
from ._runtime import Command, Signal

Lease = tuple[bytes, bytes]
Answer = tuple[bytes, Any]

_LISTEN_WAIT = b"1s"


def answers_of(keys: Sequence[bytes], reply: Any) -> Iterable[Answer]:
    """One key is read with GUARD.GET, and more with GUARD.MGET."""
    if len(keys) == 1 or isinstance(reply, Exception):
        return ((key, reply) for key in keys)
    return zip(keys, reply, strict=True)


class Leases:
    def __init__(self, router: Router) -> None:
        self.renew_until: dict[Lease, float] = {}
        self._router = router

    def end(self, leases: Iterable[Lease], verb: bytes = b"GUARD.RELEASE") -> None:
        """Ends those that are still held, without waiting."""
        held = [lease for lease in leases if self.renew_until.pop(lease, None) is not None]
        self._post(verb, held)

    def decline(self, answers: Iterable[Answer]) -> None:
        """Releases the leases that no caller will use. One that comes twice is in use."""
        leases = [
            (key, reply[-1])
            for key, reply in answers
            if type(reply) is list and reply[0] in (b"lease", b"refresh")
        ]
        self._post(b"GUARD.RELEASE", [it for it in leases if it not in self.renew_until])

    def abandoned(self, read: Any, reply: Any) -> None:
        if read[0] == b"GUARD.GET":
            self.decline([(read[1], reply)])
        elif read[0] == b"GUARD.MGET":
            self.decline(answers_of(read[2 : 2 + read[1]], reply))

    def renew(self) -> None:
        now = time.monotonic()
        self._post(b"GUARD.RENEW", [it for it, end in self.renew_until.copy().items() if now < end])

    def _post(self, verb: bytes, leases: list[Lease]) -> None:
        if leases and not self._router.closed:
            calls: list[tuple[bytes, Command]] = [(it[0], (verb, *it)) for it in leases]
            self._router.runtime.spawn(self._router.run(calls))


class Ticket:
    def __init__(self, name: bytes, signal: Signal) -> None:
        self.name = name
        self.signal = signal
        self.is_asleep = False
        self.answers: deque[Answer] = deque()

    def take(self) -> list[Answer]:
        return [self.answers.popleft() for _ in range(len(self.answers))]


class Inbox:
    def __init__(self, router: Router, leases: Leases) -> None:
        self.name = secrets.token_hex(12).encode()
        # Hundreds of threads that all want the interpreter spend their time waking each other.
        self.decoding = threading.RLock()
        self._router = router
        self._leases = leases
        self._numbers = itertools.count()
        self._tickets: dict[bytes, Ticket] = {}
        self._to_wake: deque[Ticket] = deque()

    def open(self) -> Ticket:
        ticket = Ticket(b"%d" % next(self._numbers), self._router.runtime.signal())
        self._tickets[ticket.name] = ticket
        return ticket

    def close(self, ticket: Ticket) -> None:
        del self._tickets[ticket.name]
        self._leases.decline(list(ticket.answers))

    async def wait(self, ticket: Ticket, timeout: float) -> None:
        try:
            ticket.is_asleep = True
            await ticket.signal.wait(timeout)
        finally:
            ticket.is_asleep = False
            self._wake_next()

    def listen_for(self, key: bytes) -> None:
        if node := self._router.owner(key):
            self._router.chore(self._listen, node)

    async def _listen(self, node: Node) -> None:
        """Ends on an error too. Each waiter repeats its read within a second, which restarts it."""
        # A lease that came this way lapses if the connection is closed for being idle.
        while self._tickets or self._leases.renew_until:
            reply = await self._router.listen(node, node.listener, self.name, _LISTEN_WAIT)
            if isinstance(reply, Exception):
                if is_refusal(reply):
                    log.error("GUARD.LISTEN is refused, so callers cannot wait: %r", reply)
                return
            answered = []
            for key, answer, names in reply[1]:
                for name in names:
                    if ticket := self._tickets.get(name):
                        ticket.answers.append((key, answer))
                        answered.append(ticket)
                    # Checked afterwards, since its caller may be leaving just now.
                    if name not in self._tickets:
                        self._leases.decline([(key, answer)])
            # Only now, or callers that decode would hold up the rest until those asked again.
            self._to_wake.extend(answered)
            self._wake_next()

    def _wake_next(self) -> None:
        """Threads wake one another in turn, which is quicker than a crowd at the interpreter."""
        with suppress(IndexError):
            while True:
                ticket = self._to_wake.popleft()
                ticket.signal.set()
                # One that is busy, perhaps with a loader, would keep the rest waiting.
                if ticket.is_asleep and self._router.runtime.blocks:
                    return
