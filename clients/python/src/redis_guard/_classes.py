"""The application's own classes: which may be built, and how, without running any of their code."""

import collections
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from ._builtins import RECIPES, name_of

_CONTAINERS = (collections.OrderedDict, dict, list, set, tuple, frozenset, str, bytes, int, float)
_IMMUTABLE_TYPE = 1 << 8
# From 3.14 annotations are evaluated when read, which fails for names that only type checkers see.
_AS_TEXT: dict[str, Any] = {"format": 4} if sys.version_info >= (3, 14) else {}


class Shape:
    """A class's instances are an optional built-in container, a `__dict__` and slots."""

    def __init__(self, kind: type) -> None:
        self.kind: Any = kind
        self.is_enum = issubclass(kind, enum.Enum)
        self._base: Any = next((it for it in _CONTAINERS if issubclass(kind, it)), object)
        own = [it for it in kind.__mro__ if it not in (*self._base.__mro__, typing.Generic)]
        is_native = not own or any(it.__flags__ & _IMMUTABLE_TYPE for it in own)
        if not self.is_enum and (is_native or hasattr(kind, "__del__")):
            raise TypeError(f"{name_of(kind)} is not plain data")
        self._slots = {
            name: slot
            for it in reversed(own)
            for name, slot in vars(it).items()
            if type(slot) is types.MemberDescriptorType
        }
        version = re.sub(r" at 0x\w+", "", repr(self._layout(own)))
        self.name = f"{name_of(kind)}#{hashlib.sha256(version.encode()).hexdigest()[:8]}"

    def _layout(self, own: list[type]) -> list[Any]:
        """What changes when the class gains, loses, renames or retypes a field."""
        if self.is_enum:
            is_flag = issubclass(self.kind, enum.Flag)
            return [(name, is_flag and it.value) for name, it in self.kind.__members__.items()]
        layout: list[Any] = [getattr(self.kind, "_fields", None) if self._base is tuple else None]
        for it in own:
            if it.__module__.startswith("pydantic."):
                continue
            layout += [inspect.get_annotations(it, **_AS_TEXT), vars(it).get("__slots__")]
            # A class that declares no fields names them in its constructor.
            if not dataclasses.is_dataclass(it) and inspect.isfunction(vars(it).get("__init__")):
                layout.append(inspect.unwrap(vars(it)["__init__"]).__code__.co_names)
        return [sorted(it) if isinstance(it, set | frozenset) else it for it in layout]

    def take_apart(self, value: Any) -> list[Any]:
        if self.is_enum:
            return [value.value if isinstance(value, enum.Flag) else value.name]
        slots = {}
        for name, slot in self._slots.items():
            with contextlib.suppress(AttributeError):
                slots[name] = slot.__get__(value)
        fields = (
            dict(object.__getattribute__(value, "__dict__")) if self.kind.__dictoffset__ else {}
        )
        if self.kind.__module__.startswith("psycopg."):
            # Left by `Multirange[Any]()`, and never read.
            fields.pop("__orig_class__", None)
        if self._base is object:
            if not (fields or slots) and self.kind.__eq__ is object.__eq__:
                raise TypeError(f"{name_of(self.kind)} has only its identity")
            return [fields, slots] if slots else [fields]
        if issubclass(self._base, dict):
            return [fields, slots, dict(self._base.items(value))]
        if self._base in (list, set, tuple, frozenset):
            return [fields, slots, self._base(self._base.__iter__(value))]
        return [fields, slots, self._base.__getnewargs__(value)[0]]

    def make(self, fields: Any, slots: Any = None, content: Any = None) -> Any:
        if self.is_enum:
            return self.kind(fields) if issubclass(self.kind, enum.Flag) else self.kind[fields]
        if self._base is object:
            value = object.__new__(self.kind)
        else:
            value = self._base.__new__(self.kind, content)
            if self._base in (list, set):
                self._base.__init__(value, content)
            for key in content if issubclass(self._base, dict) else ():
                self._base.__setitem__(value, key, content[key])
        if fields:
            object.__getattribute__(value, "__dict__").update(fields)
        for name in slots or ():
            self._slots[name].__set__(value, slots[name])
        return value


shape_of: Callable[[type], Shape] = functools.lru_cache(4096)(Shape)


def named_by(loader: object) -> list[object]:
    """The types that a loader is declared to return, or that its own code names."""
    while isinstance(loader, functools.partial):
        loader = loader.func
    named: list[object] = [loader]
    with contextlib.suppress(TypeError, ValueError):
        function = inspect.unwrap(loader)  # type: ignore[arg-type]
        seen = inspect.getclosurevars(function)
        named += [*seen.globals.values(), *seen.nonlocals.values()]
        # In the order of their first use, which follows `self.products.find(id)` to `find`.
        for name in function.__code__.co_names:
            found = [inspect.getattr_static(it, name, None) for it in named]
            named += [it for it in found if it is not None]
    hints = [_hints(it).get("return") for it in named if inspect.isroutine(it)]
    return hints if hints and hints[0] else hints + [it for it in named if isinstance(it, type)]


def reachable(hints: list[object]) -> Iterator[Shape]:
    """The classes in these types, in their fields, and their subclasses."""
    hints, seen = list(hints), set()
    while hints:
        hint = hints.pop()
        hints += typing.get_args(hint)
        if origin := typing.get_origin(hint):
            hints.append(origin)
        elif type(hint).__name__ == "TypeAliasType" and hint not in seen:
            seen.add(hint)
            hints.append(hint.__value__)  # type: ignore[attr-defined]
        elif isinstance(hint, enum.Enum):
            hints.append(type(hint))
        elif isinstance(hint, type) and hint not in seen and name_of(hint) not in RECIPES:
            seen.add(hint)
            # `object`, `Sequence` or `BaseModel` would let every class in.
            package = hint.__module__.partition(".")[0]
            if package in sys.stdlib_module_names or hint.__module__ == "pydantic.main":
                continue
            hints += [*type.__subclasses__(hint), *_hints(hint).values()]
            hints += getattr(hint, "__pydantic_generic_metadata__", {}).get("args", ())
            with contextlib.suppress(TypeError):
                yield shape_of(hint)


def _hints(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except Exception:
        return dict(getattr(owner, "__annotations__", {}))
