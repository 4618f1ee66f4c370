from collections.abc import Callable
from typing import Any

import pytest
from redis import Redis

from harness import Driver, Origin, value, wait_until

Start = Callable[[], Driver]


def held_back(cache: Redis) -> int:
    """Readers blocked now, plus the times that one was told to ask again."""
    info: Any = cache.info("guard")
    return int(info["guard_waiters"] + info["guard_retry_loading"])


def test_three_processes_load_ten_cold_keys_once_each(start: Start, origin: Origin) -> None:
    keys = [f"k{n}" for n in range(10)]
    origin.rows = {key: f"row of {key}" for key in keys}
    origin.held = set(keys)
    callers = {start(): keys for _ in range(3)}
    for driver, asked in callers.items():
        driver.ask(*asked)
    # No load ends until all ten run, so a caller stuck behind a waiter would fail the test.
    wait_until(lambda: len(origin.loads) >= len(keys))
    origin.held = set()
    for driver, asked in callers.items():
        assert driver.answers(len(asked)) == sorted(f"{k} {value(origin.rows[k])}" for k in asked)
    assert sorted(origin.loads) == keys


def test_callers_piled_on_a_hung_key_stall_no_other_read(
    start: Start, origin: Origin, cache: Redis
) -> None:
    origin.rows, origin.held = {"hung": "late", "other": "prompt"}, {"hung"}
    driver = start()
    driver.ask(*["hung"] * 12)
    wait_until(lambda: held_back(cache) >= 11)
    assert driver.read("other") == value("prompt")
    origin.held = set()
    assert driver.answers(12) == [f"hung {value('late')}"] * 12
    assert sorted(origin.loads) == ["hung", "other"]


@pytest.mark.parametrize("row", ["null", '-x "é" \\n $(id) %s 雪\n\n', "."])
def test_a_value_comes_back_unchanged_from_the_load_and_from_the_cache(
    row: str, start: Start, origin: Origin
) -> None:
    origin.rows["k"] = row
    driver = start()
    assert [driver.read("k"), driver.read("k")] == [value(row)] * 2
    assert origin.loads == ["k"]


def test_an_absent_row_is_loaded_once(start: Start, origin: Origin) -> None:
    driver = start()
    assert [driver.read("k"), driver.read("k")] == ["null"] * 2
    assert origin.loads == ["k"]


def test_a_failed_load_turns_its_waiters_away_and_stores_nothing(
    start: Start, origin: Origin, cache: Redis
) -> None:
    origin.failing, origin.held = True, {"k"}
    driver = start()
    driver.ask("k", "k", "k")
    wait_until(lambda: held_back(cache) >= 2)
    origin.held = set()
    assert driver.answers(3) == ["k failed", "k unavailable", "k unavailable"]
    assert cache.execute_command("GUARD.PEEK", "k") == [b"miss"]
    assert origin.loads == ["k"]


@pytest.mark.parametrize("old", ["old", ""], ids=["value", "null"])
def test_a_load_overtaken_by_an_invalidation_is_not_stored(
    old: str, start: Start, origin: Origin, cache: Redis
) -> None:
    origin.rows, origin.held = {"k": old}, {"k"}
    driver = start()
    driver.ask("k")
    wait_until(lambda: origin.loads)
    origin.rows["k"] = "new"
    cache.execute_command("GUARD.DEL", "k")
    origin.held = set()
    assert driver.answers(1) == [f"k {value(old) if old else 'null'}"]
    assert driver.read("k") == value("new")


def test_a_stale_value_is_served_while_one_refresh_runs(
    start: Start, origin: Origin, cache: Redis
) -> None:
    cache.execute_command("GUARD.SETJ", "k", "old", "STALE", "1h")
    cache.execute_command("GUARD.SOFTDEL", "k")
    origin.rows, origin.held = {"k": "new"}, {"k"}
    driver = start()
    assert [driver.read("k"), driver.read("k")] == [value("old")] * 2
    origin.held = set()
    wait_until(lambda: driver.read("k") == value("new"))
    assert origin.loads == ["k"]


def test_a_fill_refused_for_memory_still_returns_the_row(
    start: Start, origin: Origin, cache: Redis
) -> None:
    origin.rows["k"] = "row"
    cache.config_set("maxmemory", "1")
    assert start().read("k") == value("row")
    assert cache.execute_command("GUARD.PEEK", "k") == [b"miss"]
