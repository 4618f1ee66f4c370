"""Arguments that differ never share a key."""

import enum
import inspect
import itertools
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Number
from pathlib import Path
from typing import Annotated, Literal, NewType
from uuid import UUID

import pytest
import redis

from redis_guard import Guard, Tagged


class Color(enum.StrEnum):
    RED = "red"


@dataclass
class Query:
    page: int


ID = UUID(int=7)
ARGUMENTS = [
    *(1, "1", True, "True", "true", 1.0, "1.0", b"1", Decimal(1), None, "None", "null", "", -1),
    *("%%true", '%%"1"', "-1", "a", "A", ":", "%3A", "a:", ":a", "a-", "-a", "\ud800", "é"),
    *('"1"', '""1""', '"-1"', f'"{ID}"'),
    *([1], (1,), {1}, ["1"], "[1]", ["a", "b"], ["a,b"], {"a": 1}, {1: 1}, {"1": 1}),
    *(ID, str(ID), Color.RED, "red", Query(1), Query(2), date(2024, 5, 1), "2024-05-01"),
    *(datetime(2024, 5, 1), "x" * 99_999, "x" * 99_999 + "y", ["x" * 99_999]),
]


@pytest.mark.parametrize("template", ["{a}:{b}", "{a}-{b}", "k:{a}_x{b}.y", "{{{a}}}{b}"])
@pytest.mark.parametrize("annotation", [int, str, UUID, date, object])
def test_different_arguments_have_different_keys(template, annotation):
    @Guard(redis.Redis()).cached(template)
    def pair(a: annotation, b: annotation): ...

    ids = (str, Number, UUID, date) if annotation is not object else ()
    arguments = [it for it in ARGUMENTS if type(it) is annotation or not isinstance(it, ids)]
    keys = [pair.key(a, b) for a, b in itertools.product(arguments, repeat=2)]
    assert len(set(keys)) == len(keys)


def test_an_id_of_the_wrong_type_is_refused_since_invalidations_would_miss_it(guard):
    @guard.cached("product:{id}:{more}")
    def product(id: int | None, *more: int):
        return id

    assert [product(7, 8), product(None)] == [7, None]
    for call in product, product.invalidate:
        for wrong in "7", 7.0, True, Decimal("7.00"):
            with pytest.raises(TypeError, match="id must be int, as it is annotated, not "):
                call(wrong)


class Level(enum.IntEnum):
    HIGH = 7


UserId = NewType("UserId", int)


@pytest.mark.parametrize(
    ("annotation", "argument", "stored"),
    [
        *[
            (it, Color.RED, "red")
            for it in (str, Color, Color | None, "shop.Color", Literal["red"])
        ],
        *[(it, Level.HIGH, 7) for it in (int, Level)],
        *[(it, Decimal(7), 7) for it in (int, Decimal, Decimal | None, UserId, "UserId")],
        (int, Decimal("1E+4"), 10_000),
    ],
)
def test_an_enum_or_a_decimal_has_the_key_of_what_the_database_holds(annotation, argument, stored):
    @Guard(redis.Redis()).cached("plan:{it}")
    def plan(it: annotation): ...

    assert plan.key(argument) == plan.key(stored) == f"plan:{stored}"


def test_an_enum_or_a_decimal_without_an_annotation_is_invalidated_with_its_value(server, guard):
    echo = guard.cached("echo:{it}")(lambda it: it)
    for argument, stored in (Color.RED, "red"), (Decimal(7), 7), ("8", Decimal(8)):
        echo(stored)
        echo.invalidate(argument)
        echo(stored)
    assert server.count("loads") == 6


def test_an_id_without_an_annotation_is_invalidated_in_whichever_type_it_was_read(server, guard):
    @guard.cached("line:{order}:{item}")
    def line(order, item):
        return repr((order, item))

    assert line.key("7", str(ID)) == f'line:"7":"{ID}"'
    calls = list(itertools.product([-7, "-7"], [ID, str(ID)]))
    line(8, ID)
    for n, call in enumerate(calls, 1):
        line.invalidate(*call)
        assert [line(*it) for it in [*calls, (8, ID)]] == list(map(repr, [*calls, (8, ID)]))
        assert server.count("loads") == 1 + n * len(calls)


def test_a_script_and_its_importers_agree_on_keys(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import enum, redis, redis_guard\n"
        "class Color(enum.Enum): RED = 1\n"
        "print(redis_guard.Guard(redis.Redis()).cached('{it}')(lambda it: 1).key(Color.RED))"
    )
    ways = ["shop.py"], ["-m", "shop"], ["-c", "import shop"]
    keys = {subprocess.check_output([sys.executable, *it], cwd=tmp_path) for it in ways}
    assert len(keys) == 1


def test_each_argument_gets_its_own_result(server, guard):
    echo = guard.cached("echo:{it}")(lambda it: repr(it))
    for _ in range(2):
        assert list(map(echo, ARGUMENTS)) == list(map(repr, ARGUMENTS))
    assert server.count("hit") == len(ARGUMENTS)


def test_ids_are_spelt_as_other_programs_spell_them(guard):
    @guard.cached("{a}:{b}:{c}:{d}:{e}:{f}:{query.page}")
    def ids(a: int, b: "str | None", c: UUID, d: date, e: Annotated[str, 1], f, query): ...

    key = ids.key(7, "007", ID, date(2024, 5, 1), "8", "ada@a.test", Query(2))
    assert key == f"7:007:{ID}:2024-05-01:8:ada@a.test:2"


@pytest.mark.parametrize("separator", ":/-")
def test_guardctl_spells_keys_as_cached_does(server, guard, separator):
    @guard.cached(f"pair:{{a}}{separator}{{b}}")
    def pair(a: str, b):
        return a, b

    script = Path(__file__).parents[2] / "conformance/gate-odd-ids"
    gate = [script, f"unix://{server.path}", "pair:", f"{{id}}{separator}{{id}}"]
    ids = subprocess.check_output(gate).decode().splitlines()
    uuid = UUID("0198c0de-7a3b-7c4d-8e5f-a1b2c3d4e5f6")
    calls = [(str(it), it) for it in [*ids, 42, -42, uuid]]
    assert [pair(*call) for call in calls] == calls
    assert pair("43", 43) is None


def test_one_call_has_one_key_however_it_is_written(server, guard):
    @guard.cached("search:{text}:{page}:{ids}:{more}")
    def search(text, page=1, *, ids=frozenset({0, 8}), **more):
        return text

    search("a", x=1, y=2)
    search(page=1, text="a", y=2, x=1, ids=frozenset([8, 0]))
    assert server.count("loads") == 1
    search.invalidate("a", 1, y=2, x=1)
    search("a", x=1, y=2)
    assert server.count("loads") == 2


@pytest.mark.parametrize(
    ("template", "settings", "message"),
    [
        ("p:{id}", {}, "leaves out language"),
        ("p:{id}:{lang}", {}, "key names {lang}"),
        ("p:{id}{language}", {}, "needs a separator"),
        ("p:{id:.2}:{language}", {}, "plain fields"),
        ("p:{id}", {"ignore": ["lang"]}, "ignore names 'lang'"),
        ("p:{id}:{language}", {"ignore": ["id"]}, "part of the key"),
        ("p:{id}:{language}", {"tags": ["c:{category}"]}, "tags names {category}"),
        ("p:{id}:{language}", {"ttl": 0}, "ttl must be"),
    ],
)
def test_a_template_that_would_mix_up_calls_is_refused(template, settings, message):
    with pytest.raises(ValueError, match=message):
        Guard(redis.Redis()).cached(template, **settings)(lambda id, language="en": None)


def test_an_argument_that_is_not_data_is_refused(guard):
    with pytest.raises(TypeError, match="lock cannot be part of a key"):
        guard.cached("k:{lock}")(lambda lock: 1)(threading.Lock())


def test_methods_are_cached_and_invalidated_through_their_instance(guard):
    loads = itertools.count()

    @dataclass
    class Shop:
        tenant: str

        @guard.cached("{self.tenant}:product:{id}")
        def product(self, id):
            return self.tenant, next(loads)

        @guard.cached("rate:{id}", ignore=["self", "session"])
        def rate(self, session, id):
            return next(loads)

        @classmethod
        @guard.cached("all", ignore=["cls"])
        def all(cls):
            return next(loads)

    a, b = Shop("a"), Shop("b")
    assert [a.product(1), b.product(1), a.product(1)] == [("a", 0), ("b", 1), ("a", 0)]
    a.product.invalidate(1)
    assert [a.product(1), b.product(1)] == [("a", 2), ("b", 1)]
    assert [a.rate("x", 1), b.rate("y", 1), Shop.all(), a.all()] == [3, 3, 4, 4]
    b.rate.invalidate(1)
    Shop.all.invalidate()
    assert [a.rate("x", 1), Shop.all()] == [5, 6]
    assert a.product.__wrapped__(1) == ("a", 7)
    assert list(inspect.signature(a.rate).parameters) == ["session", "id"]


def test_tags_come_from_the_guard_the_template_and_the_value(open_guard):
    guard, loads = open_guard(prefix="shop:", tags=["all"]), itertools.count()

    @guard.cached("list:{category}", tags=["category:{category}"], ttl=timedelta(hours=1))
    def listing(category):
        return Tagged(next(loads), ["product:7"])

    for n, tag in enumerate(["all", "category:a:b", "product:7"]):
        assert [listing("a:b"), listing("a:b")] == [n, n]
        guard.purge(tags=[tag])
    assert listing("a:b") == 3


@Guard(redis.Redis()).cached("documented:{id}")
def documented(id: int) -> str:
    """Its own words."""


def test_a_cached_function_still_passes_for_a_function():
    assert (documented.__name__, documented.__doc__) == ("documented", "Its own words.")
    assert pickle.loads(pickle.dumps(documented)) is documented
