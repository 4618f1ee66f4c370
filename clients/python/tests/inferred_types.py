"""Checked by mypy and never run: a call has its loader's type, without `Tagged`."""

from typing import assert_type

import redis_guard.asyncio
from redis_guard import Guard, Tagged


def on_threads(guard: Guard) -> None:
    def plain(id: int) -> str | None: ...
    def tagged(id: int) -> Tagged[list[str]]:
        return Tagged([], [])

    def rows(ids: list[int]) -> dict[int, str]:
        return {}

    def tagged_rows(ids: list[int]) -> dict[int, Tagged[str]]:
        return {}

    assert_type(guard.cached("{id}")(plain)(1), str | None)
    assert_type(guard.cached("{id}")(tagged)(1), list[str])
    assert_type(guard.get_or_load("k", lambda: plain(1)), str | None)
    assert_type(guard.get_or_load("k", lambda: tagged(1)), list[str])
    assert_type(guard.get_or_load_many([1], str, rows), dict[int, str])
    assert_type(guard.get_or_load_many([1], str, tagged_rows), dict[int, str])


async def on_asyncio(guard: redis_guard.asyncio.Guard) -> None:
    async def plain(id: int) -> str | None: ...
    async def tagged(id: int) -> Tagged[list[str]]:
        return Tagged([], [])

    async def rows(ids: list[int]) -> dict[int, str]:
        return {}

    async def tagged_rows(ids: list[int]) -> dict[int, Tagged[str]]:
        return {}

    assert_type(await guard.cached("{id}")(plain)(1), str | None)
    assert_type(await guard.cached("{id}")(tagged)(1), list[str])
    assert_type(await guard.get_or_load("k", lambda: plain(1)), str | None)
    assert_type(await guard.get_or_load("k", lambda: tagged(1)), list[str])
    assert_type(await guard.get_or_load_many([1], str, rows), dict[int, str])
    assert_type(await guard.get_or_load_many([1], str, tagged_rows), dict[int, str])
