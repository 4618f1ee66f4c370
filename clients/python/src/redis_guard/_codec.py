"""Values as JSON, in which `{"$": [type, part, ...]}` stands for what JSON lacks."""

import inspect
import json
import sys
from collections.abc import Iterable
from typing import Any

from ._builtins import RECIPES, name_of
from ._classes import Shape, named_by, reachable, shape_of

# Before a value that has tags. It is still JSON.
TAGGED = b" "
# In place of a value that cannot be stored.
UNCACHEABLE = b"!"
# Before a value that is just bytes.
_RAW = b"b"
_MAX_BYTES = 500 << 20
_SCALARS = {type(None), bool, int, float, str}

_dump = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_scan = json.JSONDecoder().raw_decode


def _load_plain(text: str) -> Any:
    """As `json.loads`, whose search for spaces costs more than parsing a small value."""
    text = text.strip(" \t\r\n")
    value, end = _scan(text)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _flatten(value: Any, met: set[Shape] | None) -> Any:
    """Notes the classes in `met`. Without that, the result is for a key, and is canonical."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        return [_flatten(item, met) for item in value]
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: _flatten(item, met) for key, item in value.items()}
    name = name_of(kind)
    if name in RECIPES:
        parts = RECIPES[name][0](value)
    else:
        shape = shape_of(kind)
        parts = shape.take_apart(value)
        if met is not None:
            name = shape.name
            met.add(shape)
        else:
            name = name.replace("__main__", _script())
            if hasattr(kind, "__pydantic_fields_set__"):
                parts[1].pop("__pydantic_fields_set__", None)
    try:
        flat = [_flatten(part, met) for part in parts]
    except TypeError as error:
        raise TypeError(f"in {name_of(kind)}, {error}") from None
    if met is None and kind in (set, frozenset):
        flat.sort(key=_dump)
    return {"$": [name, *flat]}


def _script() -> str:
    """The name that the main module has in the processes that import it."""
    main = sys.modules["__main__"]
    spec, path = getattr(main, "__spec__", None), getattr(main, "__file__", "")
    return spec.name if spec else inspect.getmodulename(path) or "__main__"


def spell(argument: object) -> str:
    try:
        return _dump(_flatten(argument, None))
    except RecursionError:
        raise TypeError("it contains itself") from None


class _UnknownClass(LookupError):
    pass


class Codec:
    def __init__(self, types: Iterable[type]) -> None:
        self._types: list[Any] = [*types] if isinstance(types, Iterable) else [None]
        if isinstance(types, type) or not all(isinstance(it, type) for it in self._types):
            raise TypeError(f"types must be a list of classes, not {types!r}")
        shapes = (shape_of(it) for it in self._types if name_of(it) not in RECIPES)
        self._allowed = {shape.name: shape for shape in shapes}
        self._load = json.JSONDecoder(object_hook=self._build).decode

    def encode(self, value: object) -> bytes:
        """Raises unless the value can be read back. Its classes are allowed from then on."""
        if type(value) is bytes:
            data = _RAW + value
        else:
            met: set[Shape] = set()
            text = _dump(_flatten(value, met))
            for shape in met:
                if self._allowed.setdefault(shape.name, shape).kind is not shape.kind:
                    raise TypeError(f"two classes are named {shape.name}")
            if '{"$":' in text:
                self._load(text)
            data = text.encode(errors="surrogatepass")
        if len(data) > _MAX_BYTES:
            raise ValueError(f"{len(data)} bytes are too many")
        return data

    def decode(self, data: bytes, loader: object) -> Any:
        if data.startswith((_RAW, TAGGED + _RAW)):
            return data[data.index(_RAW) + 1 :]
        text = data.decode(errors="surrogatepass")
        if '{"$":' not in text:
            return _load_plain(text)
        try:
            return self._load(text)
        except _UnknownClass:
            # Only now, when the names in its annotations can be resolved.
            for shape in reachable(self._types + named_by(loader)):
                self._allowed.setdefault(shape.name, shape)
            return self._load(text)

    def _build(self, flat: dict[str, Any]) -> Any:
        if "$" not in flat:
            return flat
        name, *parts = flat["$"]
        if name in RECIPES:
            return RECIPES[name][1](*parts)
        if name not in self._allowed:
            raise _UnknownClass(f"{name!r} is another version of a class, or is not in types")
        return self._allowed[name].make(*parts)
