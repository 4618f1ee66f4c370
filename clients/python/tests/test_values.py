"""A hit equals its load."""

import asyncio
import collections
import enum
import ipaddress
import json
import os
import pickle
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import asyncpg
import attrs
import psycopg
import psycopg.rows
import pydantic
import pytest
import sqlalchemy
from conftest import PATIENCE, never, until
from sqlalchemy import orm

from redis_guard import Tagged

T = TypeVar("T")


class Size(enum.Enum):
    SMALL = (1, "s")


class Level(enum.IntEnum):
    HIGH = 3


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclass(frozen=True, slots=True)
class Rule:
    name: str


@dataclass(frozen=True, slots=True)
class PercentRule(Rule):
    percent: int


@dataclass
class Product:
    price: int
    rules: "list[Rule]" = field(default_factory=list)
    total: int = field(init=False)

    def __post_init__(self):
        self.price *= 2
        self.total = self.price + 1


class User(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName")
    password: pydantic.SecretStr
    site: pydantic.HttpUrl
    seen: datetime
    hidden: int = pydantic.Field(default=0, exclude=True)
    _note: str = "unset"

    @pydantic.field_validator("name")
    @classmethod
    def escape(cls, name):
        return name.replace("&", "&amp;")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


@attrs.define
class Order:
    id: int


class Plain:
    def __init__(self, secret):
        self.__secret = secret

    def __eq__(self, other):
        return vars(self) == vars(other)

    def __repr__(self):
        return f"Plain({self.__secret!r})"


class Html(str):
    pass


class Rows(list):
    pass


class Record(collections.OrderedDict):
    pass


USER = User(userName="a&b", password="p", site="https://a.test/x", seen="2024-05-01T00:00+08:00")
USER._note, USER.hidden = "set", 4
CLASSES = [Size, Level, Rights, Point, Product, User, Page, Order, Plain, Html, Rows, Record]
VALUES = [
    *(0, "", False, [], {}, b"", (), "null", "b", "!", " b", b" b\xff\0", -0.0, 2**200, 1e400),
    "Zoë \U0001f980 \ud83e\udd80 \0",
    [b"\xff", bytearray(b"a"), 1 + 2j, range(1, 9, 2), (1, [2, (3,)]), None],
    [{1, 2}, frozenset({(1, 2)})],
    {1: "int", "1": "str", (1, 2): "tuple", None: "none", date(2024, 5, 1): "date"},
    [{"$": ["tuple", 1]}, '{"$":', {"a": 1, "$": 2}],
    [Decimal("19.90"), Decimal("1E+3"), Fraction(1, 3), UUID(int=7), Path("/a/b")],
    [ipaddress.ip_address("::1"), ipaddress.ip_network("10.0.0.0/8")],
    [datetime(2024, 5, 1, 1, 2, 3, 4), datetime(2024, 5, 1, tzinfo=UTC), timedelta(-1, 2, 3)],
    datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
    time(1, 2, tzinfo=timezone(timedelta(hours=8), "CST")),
    [collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.deque([1], 3)],
    [collections.defaultdict(list, a=[1]), SimpleNamespace(a=(1,))],
    [Size.SMALL, Level.HIGH, Rights.READ | Rights.WRITE, Rights(0), {Level.HIGH: 1}],
    Point(1, Decimal("2.50")),
    Product(5, [Rule("a"), PercentRule("b", 10)]),
    USER,
    Page[User](items=[USER]),
    [Order(1), Plain((1,)), Html("<b>"), Rows([1]), Record(b=1, a=2)],
]


def assert_same(hit, load):
    assert hit == load
    assert (type(hit), repr(hit)) == (type(load), repr(load))
    if type(load) is list:
        assert list(map(type, hit)) == list(map(type, load))


@pytest.mark.parametrize(("protocol", "decode"), [(2, True), (3, False), (3, True)])
def test_values_come_back_equal_in_another_process(server, open_guard, protocol, decode):
    client = server.client(protocol=protocol, decode_responses=decode)
    writer, reader = open_guard(client), open_guard(client, types=CLASSES)
    for n, value in enumerate(VALUES):
        for key, tags in (f"plain{n}", []), (f"tagged{n}", ["t"]):
            assert writer.get_or_load(key, lambda it=value: it, tags=tags) is value
            assert_same(reader.get_or_load(key, never), value)


def test_rows_of_sqlite_and_sqlalchemy_come_back_as_rows(open_guard):
    query = 'SELECT 1 AS id, x\'ff\' AS "odd "" name"'
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        plain = database.execute(query).fetchone()
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as database:
        row = database.execute(sqlalchemy.text(query)).one()
    engine.dispose()
    rows = [plain, row, row._mapping]
    open_guard().get_or_load("rows", lambda: rows)
    hit = open_guard().get_or_load("rows", never)
    assert (hit, list(map(type, hit))) == (rows, list(map(type, rows)))
    assert (hit[0]['odd " name'], hit[1].id, hit[2]["id"]) == (b"\xff", 1, 1)


def test_rows_of_postgresql_come_back_equal(guard):
    url = os.environ["GUARD_POSTGRES_URL"]
    query = """SELECT 1.50 AS price, now() AS at, gen_random_uuid() AS id, 'a'::bytea AS data,
        '{"a": [1]}'::jsonb AS doc, '1 day'::interval AS span, '::1'::inet AS host,
        int4range(1, 5) AS between, '{[1,2)}'::int4multirange AS spans"""

    async def fetch():
        database = await asyncpg.connect(url)
        row = await database.fetchrow(query)
        await database.close()
        return dict(row)

    rows = [asyncio.run(fetch())]
    for factory in psycopg.rows.tuple_row, psycopg.rows.dict_row, psycopg.rows.namedtuple_row:
        with psycopg.connect(url, row_factory=factory) as database:
            rows.append(database.execute(query).fetchone())
    guard.get_or_load("rows", lambda: rows)
    assert_same(guard.get_or_load("rows", never), rows)


def test_each_caller_gets_a_copy_of_its_own(guard):
    guard.get_or_load("k", lambda: [1]).append(2)
    guard.get_or_load("k", never).append(3)
    assert guard.get_or_load("k", never) == [1]


def find_product() -> Product | None:
    return Product(1, [PercentRule("b", 10)])


class Products:
    def find(self) -> Product | None:
        return find_product()


SHOP = SimpleNamespace(products=Products())


@pytest.mark.parametrize(
    "loader",
    [
        find_product,
        lambda: find_product(),
        lambda: SHOP.products.find(),
        lambda: Product(1, [PercentRule("b", 10)]),
    ],
)
def test_a_new_process_builds_the_classes_that_the_loader_names(server, open_guard, loader):
    for _ in range(2):
        assert open_guard().get_or_load("k", loader) == find_product()
    assert server.count("loads") == 1


def test_an_entry_cannot_build_a_class_that_is_not_allowed(server, open_guard):
    open_guard().get_or_load("other", lambda: Order(1))

    def anything() -> object:
        return "reloaded"

    entries = [
        server.run("GUARD.PEEK", "other")[1],
        json.dumps({"$": ["os.getpid"]}, separators=(",", ":")),
        json.dumps({"$": ["collections.defaultdict", "exit", {}]}, separators=(",", ":")),
        pickle.dumps(Order(1)),
    ]
    for entry in entries:
        server.run("GUARD.SETJ", "k", entry)
        assert open_guard().get_or_load("k", anything) == "reloaded"


@pytest.mark.parametrize(
    "fields", [[("a", int), ("b", int, 0)], [("renamed", int)], [("a", float)]]
)
def test_another_version_of_a_class_is_reloaded(open_guard, fields):
    old, new = make_dataclass("Item", [("a", int)]), make_dataclass("Item", fields)
    open_guard().get_or_load("k", lambda: [old(1)])
    assert open_guard(types=[new]).get_or_load("k", lambda: [new(2)]) == [new(2)]
    assert open_guard(types=[new]).get_or_load("k", never) == [new(2)]


@pytest.mark.parametrize(("text", "value"), [("\t[1] \r\n", [1]), ("1 2", "new"), (" ", "new")])
def test_an_entry_is_one_json_value_between_spaces(server, guard, text, value):
    server.run("GUARD.SETJ", "k", text)
    assert guard.get_or_load("k", lambda: "new") == value


class Entity(orm.DeclarativeBase):
    pass


class Account(Entity):
    __tablename__ = "accounts"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


def test_what_cannot_be_stored_goes_to_its_caller_and_is_reported(open_guard, caplog):
    cycle = []
    cycle.append(cycle)
    values = [cycle, object(), threading.Lock(), iter([1]), never, ValueError(), Account(id=1)]
    values += [collections.defaultdict(lambda: 1), Order, 10**5000, sqlalchemy.text("x").compile]
    events = []
    guard = open_guard(on_event=events.append)
    for n, value in enumerate(values):
        assert guard.get_or_load(f"k{n}", lambda it=value: it) is value
        assert guard.get_or_load(f"k{n}", lambda: "next") == "next"
    reported = [event.key for event in events if event.kind == "uncacheable"]
    assert reported == [f"k{n}" for n in range(len(values))]
    assert "'k6' is not cached: in test_values.Account, " in caplog.text


@pytest.mark.parametrize("value", [threading.Lock(), Tagged(1, list(map(str, range(1001))))])
def test_the_waiters_for_what_cannot_be_stored_all_load_at_once(server, guard, value):
    together = threading.Barrier(20, timeout=PATIENCE)

    def first():
        until(lambda: server.count("waiters") == 20)
        return value

    with ThreadPoolExecutor(21) as pool:
        holder = pool.submit(guard.get_or_load, "k", first)
        until(lambda: server.count("loading") == 1)
        waiters = [pool.submit(guard.get_or_load, "k", together.wait) for _ in range(20)]
        holder.result()
        assert sorted(it.result() for it in waiters) == list(range(20))


def test_two_classes_of_one_name_are_not_taken_for_each_other(guard):
    rows = [make_dataclass("Item", [("a", int)])(1) for _ in range(2)]
    assert [guard.get_or_load("k", lambda: rows) for _ in range(2)] == [rows, rows]
