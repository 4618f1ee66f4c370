"""The types of the standard library and of database drivers that any entry may hold.

Each has a function that takes a value apart, and one that makes it from those parts.
"""

import base64
import collections
import contextlib
import datetime
import functools
import importlib
import types
import zoneinfo
from collections.abc import Callable
from typing import Any

Recipe = tuple[Callable[[Any], Any], Callable[..., Any]]

_FACTORIES = {it.__name__: it for it in (list, set, dict, int, float, str)}


def name_of(kind: type) -> str:
    # multiprocessing renames the main module, and Python 3.13 moved the classes of pathlib.
    module = kind.__module__.replace("__mp_main__", "__main__").removesuffix("._local")
    return f"{module}.{kind.__qualname__}".removeprefix("builtins.")


def _find(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def _text(name: str) -> Recipe:
    find = functools.cache(lambda: _find(name))
    return (lambda it: [str(it)]), (lambda text: find()(text))


def _binary(kind: type) -> Recipe:
    return (lambda it: [base64.b64encode(it).decode()]), (lambda it: kind(base64.b64decode(it)))


def _items(kind: type) -> Recipe:
    return list, (lambda *items: kind(items))


def _pairs(kind: Callable[[dict[Any, Any]], Any]) -> Recipe:
    return (lambda it: map(list, it.items())), (lambda *pairs: kind(dict(pairs)))


def _moment(kind: Any) -> Recipe:
    return (
        lambda it: [it.replace(tzinfo=None).isoformat(), it.tzinfo, it.fold],
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    )


@functools.lru_cache(256)
def _sqlite_cursor(*names: str) -> Any:
    """A row takes the names of its columns from a cursor."""
    columns = ", ".join('0 AS "{}"'.format(name.replace('"', '""')) for name in names)
    with contextlib.closing(_find("sqlite3.connect")(":memory:")) as database:
        return database.execute(f"SELECT {columns} LIMIT 0")


@functools.lru_cache(256)
def _sqlalchemy_row(*names: str) -> Any:
    return _find("sqlalchemy.engine.result.result_tuple")(names)


RECIPES: dict[str, Recipe] = {
    "tuple": _items(tuple),
    "set": _items(set),
    "frozenset": _items(frozenset),
    "dict": _pairs(dict),
    "mappingproxy": _pairs(types.MappingProxyType),
    "bytes": _binary(bytes),
    "bytearray": _binary(bytearray),
    "complex": (lambda it: [it.real, it.imag], complex),
    "range": (lambda it: [it.start, it.stop, it.step], range),
    "types.SimpleNamespace": (lambda it: [vars(it)], lambda it: types.SimpleNamespace(**it)),
    "collections.OrderedDict": _pairs(collections.OrderedDict),
    "collections.Counter": _pairs(collections.Counter),
    "collections.deque": (lambda it: [list(it), it.maxlen], collections.deque),
    "collections.defaultdict": (
        lambda it: [it.default_factory and name_of(it.default_factory), dict(it)],
        lambda factory, items: collections.defaultdict(factory and _FACTORIES[factory], items),
    ),
    "datetime.datetime": _moment(datetime.datetime),
    "datetime.time": _moment(datetime.time),
    "datetime.date": (lambda it: [it.isoformat()], datetime.date.fromisoformat),
    "datetime.timedelta": (lambda it: [it.days, it.seconds, it.microseconds], datetime.timedelta),
    "datetime.timezone": (lambda it: it.__getinitargs__(), datetime.timezone),
    "zoneinfo.ZoneInfo": (lambda it: [it.key], zoneinfo.ZoneInfo),
    "pydantic_core._pydantic_core.TzInfo": (
        lambda it: [it.utcoffset(None).total_seconds()],
        lambda offset: _find("pydantic_core.TzInfo")(offset),
    ),
    "sqlite3.Row": (
        lambda it: [it.keys(), *it],
        lambda names, *values: _find("sqlite3.Row")(_sqlite_cursor(*names), values),
    ),
    "sqlalchemy.engine.row.Row": (
        lambda it: [[*map(str.__str__, it._fields)], *it],
        lambda names, *values: _sqlalchemy_row(*names)(values),
    ),
    "sqlalchemy.engine.row.RowMapping": (
        lambda it: [[*map(str.__str__, it)], *it.values()],
        lambda names, *values: _sqlalchemy_row(*names)(values)._mapping,
    ),
}
RECIPES |= {
    name: _text(name)
    for name in (
        "decimal.Decimal",
        "fractions.Fraction",
        "uuid.UUID",
        "asyncpg.pgproto.pgproto.UUID",
        "pydantic_core._pydantic_core.Url",
        *(f"pathlib.{pure}{it}Path" for pure in ("", "Pure") for it in ("Posix", "Windows")),
        *(f"ipaddress.IPv{v}{it}" for v in "46" for it in ("Address", "Network", "Interface")),
    )
}
