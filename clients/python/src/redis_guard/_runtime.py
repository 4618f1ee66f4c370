"""All that differs between threads and asyncio.

The rest of the package is written once, as coroutines. On `Threads` every `await` blocks and none
suspends, so `finish` runs a coroutine to its end with no event loop.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from redis.exceptions import RedisError, ResponseError

T = TypeVar("T")
Job = Coroutine[Any, Any, object]
Command = tuple[bytes | int, ...]


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    except RuntimeError as error:
        # Python disguises a loader's StopIteration on its way out of a coroutine.
        if error.__cause__ and error.args == ("coroutine raised StopIteration",):
            raise error.__cause__ from None
        raise
    raise AssertionError("a coroutine was suspended outside an event loop")


class _ThreadSignal:
    def __init__(self) -> None:
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._unset.release()

    async def wait(self, timeout: float | None = None) -> object:
        return self._unset.acquire(timeout=-1 if timeout is None else max(timeout, 0))


class Threads:
    blocks = True

    def signal(self) -> _ThreadSignal:
        return _ThreadSignal()

    def spawn(self, job: Job, context: contextvars.Context | None = None) -> None:
        run = (context or contextvars.Context()).run
        threading.Thread(target=run, args=(finish, job), name="redis-guard", daemon=True).start()

    def is_interruption(self, error: Exception) -> bool:
        """A signal's handler, such as a job's time limit, raises in the main thread."""
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and not isinstance(error, RedisError | OSError)

    async def result_of(self, returned: Any) -> Any:
        if inspect.iscoroutine(returned):
            returned.close()
            raise TypeError("loader is async: use redis_guard.asyncio.Guard")
        return returned

    async def exchange(self, connection: Any, commands: Sequence[Command], _: float) -> list[Any]:
        connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        replies = []
        for _command in commands:
            try:
                replies.append(connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies

    async def disconnect(self, connection: Any) -> None:
        connection.disconnect()


class _TaskSignal:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._woken = loop.create_future()

    def set(self) -> None:
        if not self._woken.done():
            self._woken.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        timer = None if timeout is None else self._loop.call_later(timeout, self.set)
        try:
            await self._woken
        finally:
            self._woken = self._loop.create_future()
            if timer:
                timer.cancel()


class Tasks:
    blocks = False

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Task[object]] = set()

    def signal(self) -> _TaskSignal:
        return _TaskSignal(self._loop)

    def spawn(self, job: Job, context: contextvars.Context | None = None) -> None:
        task = self._loop.create_task(job, context=context or contextvars.Context())
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    def is_interruption(self, _: Exception) -> bool:
        return False

    async def cancel_all(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def result_of(self, returned: Any) -> Any:
        return await returned if inspect.isawaitable(returned) else returned

    async def exchange(
        self, connection: Any, commands: Sequence[Command], timeout: float
    ) -> list[Any]:
        replies: list[Any] = []
        timer: asyncio.TimerHandle

        # Silence is counted in steps, so that a blocked event loop does not pass for an outage.
        def watch(heard: int, steps_left: int) -> None:
            nonlocal timer
            steps_left = steps_left - 1 if heard == len(replies) else 4
            if steps_left:
                timer = self._loop.call_later(timeout / 4, watch, len(replies), steps_left)
            else:
                limit.reschedule(0)

        async with asyncio.timeout(None) as limit:
            timer = self._loop.call_later(timeout / 4, watch, 0, 4)
            try:
                packed = connection.pack_commands(commands)
                await connection.send_packed_command(packed, check_health=False)
                for _command in commands:
                    try:
                        replies.append(await connection.read_response())
                    except ResponseError as error:
                        replies.append(error)
            finally:
                timer.cancel()
        return replies

    async def disconnect(self, connection: Any) -> None:
        await connection.disconnect(nowait=True)


Runtime = Threads | Tasks
# Wakes one waiter, now or when it next waits.
Signal = _ThreadSignal | _TaskSignal
