"""Loads without Redis: one at a time for each key, and only so many at once."""

import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from ._options import Plan
from ._runtime import Runtime, Signal

_Load = Callable[[list[bytes], object], Awaitable[list[Any]]]

# Long enough to absorb a burst of quick loads, and short enough to be a quick refusal.
_QUEUE_TIME = 0.05
FULL = [b"retry", 0, b"outage"]


class _Turn:
    def __init__(self) -> None:
        self.busy = False
        self.callers: set[Signal] = set()
        self.began = float("-inf")
        self.answer: Any = None


class Outage:
    def __init__(self, runtime: Runtime, cap: int) -> None:
        # Loads under a lease count too, since the cap is there for the origin's sake.
        # Each depth has a cap of its own, so pages cannot take the room that their parts need.
        self.running: defaultdict[int, set[object]] = defaultdict(set)
        self._runtime = runtime
        self._cap = cap
        self._lock = threading.Lock()
        self._turns: dict[Hashable, _Turn] = {}
        self._clock = 0

    async def share(
        self, keys: list[bytes], plan: Plan, depth: int, load: _Load
    ) -> dict[bytes, Any]:
        """Loads some keys, and gives other callers' answers for the rest, as Redis would.

        A load that began before the caller came may predate its write, so only a later one serves.
        """
        signal, deadline = self._runtime.signal(), time.monotonic() + plan.wait
        shared: dict[bytes, Any] = {}
        with self._lock:
            came = self._clock
            # A loader that lags must not answer a caller whose own would not.
            turns = {key: self._turns.setdefault((key, plan.lag), _Turn()) for key in keys}
            for turn in turns.values():
                turn.callers.add(signal)
        left = dict(turns)
        try:
            while True:
                with self._lock:
                    shared |= {key: turn.answer for key, turn in left.items() if turn.began > came}
                    left = {key: turn for key, turn in left.items() if key not in shared}
                    own = {key: left.pop(key) for key in list(left) if not left[key].busy}
                    for turn in own.values():
                        turn.busy = True
                if own:
                    if not await self._lead(own, plan, depth, load):
                        return dict.fromkeys(own, FULL)
                elif not left:
                    return shared
                elif time.monotonic() < deadline:
                    await signal.wait(deadline - time.monotonic())
                else:
                    return {key: [b"retry", 0, b"loading"] for key in left}
        finally:
            with self._lock:
                for key, turn in turns.items():
                    turn.callers.remove(signal)
                    if not turn.callers:
                        del self._turns[key, plan.lag]

    async def _lead(self, turns: dict[bytes, _Turn], plan: Plan, depth: int, load: _Load) -> bool:
        """Whether there was room for the load."""
        place, answers, began = None, None, 0
        try:
            place = await self.admit(depth)
            with self._lock:
                began = self._clock = self._clock + 1
            answers = await load(list(turns), place) if place else [FULL] * len(turns)
            return bool(place)
        except Exception as error:
            if plan.is_failure(error):
                answers = [[b"retry", 0, b"failed"]] * len(turns)
            raise
        finally:
            with self._lock:
                for index, turn in enumerate(turns.values()):
                    turn.busy = False
                    if answers:
                        turn.began, turn.answer = began, answers[index]
                    for signal in turn.callers:
                        signal.set()

    async def admit(self, depth: int) -> object:
        """A place in `running` for the load to give up, or None."""
        place, deadline = object(), time.monotonic() + _QUEUE_TIME
        while True:
            with self._lock:
                if len(self.running[depth]) < self._cap:
                    self.running[depth].add(place)
                    return place
            if not self._cap or time.monotonic() > deadline:
                return None
            await self._runtime.signal().wait(_QUEUE_TIME / 10)
