"""Key templates. Arguments that differ never share a key, and usual ids are spelt as they are."""

import hashlib
import inspect
import itertools
import operator
import re
import string
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from enum import Enum
from numbers import Integral, Number
from typing import Any, NewType
from uuid import UUID

from ._codec import spell

_FIELD = re.compile(r"([^\W\d]\w*)(\.[^\W\d]\w*)*")
_LIKE_AN_ID = re.compile(r"-?[0-9]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PLAIN = {"int": int, "str": str, "UUID": UUID, "date": date}
_MAX_FIELD = 1000
_MAX_RETYPED = 6


class _Field:
    def __init__(self, path: str, after: str, annotated: str) -> None:
        self._name, _, attributes = path.partition(".")
        self._get = operator.attrgetter(attributes) if attributes else None
        self._after = after
        self._annotated = "" if attributes else annotated
        self._declared = _PLAIN.get(self._annotated)
        # Even the last field hides ":", or "user:{name}" could reach into "user:{id}:orders".
        following = after[:1].strip(string.ascii_letters + string.digits)
        self._separators = re.compile(f"[%:{re.escape(following)}]")

    def value(self, arguments: dict[str, Any]) -> Any:
        value = arguments[self._name]
        if self._get:
            return self._get(value)
        if type(value) is self._declared:
            return value
        is_an_id = self._annotated in ("int", "str", "Literal", type(value).__name__)
        return _as_stored(value) if is_an_id else value

    def retyped(self, value: Any) -> list[Any]:
        """An id is a string in a URL, and an int or a UUID in a row."""
        if self._declared:
            return [value]
        if type(value) is int:
            return [value, str(value), Decimal(value)]
        if isinstance(value, UUID):
            return [value, str(value)]
        if (stored := _as_stored(value)) is not value:
            return [value, *self.retyped(stored)]
        if type(value) is str and len(value) <= _MAX_FIELD and _LIKE_AN_ID.fullmatch(value):
            return [value, *self.retyped(UUID(value) if "-" in value[1:] else int(value))]
        return [value]

    def render(self, value: Any) -> str:
        # A driver may have a class of its own for the same id.
        kind = UUID if isinstance(value, UUID) else type(value)
        mark = "%%"
        if self._declared:
            is_plain = kind is self._declared
            # "7" would be another entry than 7, which the invalidation of either would miss.
            if not is_plain and isinstance(value, (str, Number, UUID, date)):
                raise TypeError(
                    f"{self._name} must be {self._declared.__name__}, as it is annotated, "
                    f"not {kind.__name__}"
                )
        elif kind is str:
            is_plain = not _LIKE_AN_ID.fullmatch(value.strip('"'))
            # Its quotes set "7" apart, as in Node, so that guardctl has one spelling less to cover.
            mark = mark if is_plain or '"' in value else ""
        else:
            is_plain = kind in (int, UUID)
        try:
            text = str(value) if is_plain else spell(value)
        except TypeError as error:
            raise TypeError(
                f"{self._name} cannot be part of a key: {error}. "
                f"Name what identifies it, as in {{{self._name}.id}}, or list it in ignore"
            ) from None
        if len(text) > _MAX_FIELD:
            digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
            return ("%%p" if is_plain else "%%h") + digest + self._after
        return ("" if is_plain else mark) + self._separators.sub(_escape, text) + self._after


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


def _as_stored(value: Any) -> Any:
    """What a database has for an enum, or for a whole number in a class of its own."""
    if isinstance(value, Enum):
        return value.value if type(value.value) in (int, str) else value
    if isinstance(value, Decimal):
        is_whole = value.is_finite() and int(value.as_tuple().exponent) >= 0
        return int(value) if is_whole and value.adjusted() < _MAX_FIELD else value
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _only_type(annotation: object, scope: dict[str, Any]) -> str:
    """The name of the one type that an annotation allows besides None, or else nothing."""
    text = re.sub(r"^(?:\w+\.)?Annotated\[([^,]+),.*", r"\1", str(annotation), flags=re.DOTALL)
    if re.fullmatch(r"(\w+\.)?Literal\[[^]]*]( \| None)?", text):
        return "Literal"
    names = set(re.findall(r"\w+", re.sub(r"(\w+|<locals>)\.|<(class|enum|flag) ", "", text)))
    names -= {"Optional", "None"}
    name = names.pop() if len(names) == 1 else ""
    # The annotation may be a string, so a NewType is found by its name.
    base = named = scope.get(name)
    while isinstance(base, NewType):
        base = base.__supertype__
    return name if base is named else _only_type(base, {})


class Template:
    def __init__(self, key: str, function: Callable[..., Any], ignore: Iterable[str]) -> None:
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        self._signature = signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        kept = [it for it in parameters if it.name not in self._ignored]
        self._kept = signature.replace(parameters=kept)
        simple = all(it.kind <= it.POSITIONAL_OR_KEYWORD for it in parameters)
        self._positions = list(signature.parameters) if simple else None
        self._keywords = next((it.name for it in parameters if it.kind is it.VAR_KEYWORD), None)
        if unknown := self._ignored - signature.parameters.keys():
            raise ValueError(f"ignore names {min(unknown)!r}, which is not a parameter")

        literals = [""]
        paths: list[str] = []
        for literal, path, spec, conversion in string.Formatter().parse(key):
            literals[-1] += literal
            if path is None:
                continue
            if spec or conversion or not _FIELD.fullmatch(path):
                raise ValueError(f"key {key!r} must have plain fields, as in {{id}} or {{user.id}}")
            if paths and not re.match(r"[^%0-9A-Za-z]", literals[-1]):
                raise ValueError(f"key {key!r} needs a separator such as : before {{{path}}}")
            paths.append(path)
            literals.append("")
        self.check_fields("key", key)
        names = [path.partition(".")[0] for path in paths]
        if missing := [it.name for it in kept if it.name not in names]:
            raise ValueError(
                f"key {key!r} leaves out {missing[0]}, so different calls would share a result. "
                f"Add {{{missing[0]}}} to it, or pass ignore={missing!r} if that is right"
            )
        if both := self._ignored.intersection(names):
            raise ValueError(f"ignore names {min(both)!r}, which is part of the key")
        self._head = literals[0]
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        self._fields = [
            _Field(path, after, _only_type(signature.parameters[name].annotation, scope))
            for path, name, after in zip(paths, names, literals[1:], strict=True)
        ]

    def check_fields(self, argument: str, template: str) -> None:
        for _, path, _, _ in string.Formatter().parse(template):
            if path is not None and re.split(r"[.\[]", path)[0] not in self._signature.parameters:
                raise ValueError(f"{argument} names {{{path}}}, which is not a parameter")

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if self._positions is not None and not kwargs and len(args) == len(self._positions):
            return dict(zip(self._positions, args, strict=False))
        return self._complete(self._signature.bind(*args, **kwargs))

    def bind_kept(
        self, instance: tuple[object, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        if instance and next(iter(self._signature.parameters)) in self._ignored:
            instance = ()
        return self._complete(self._kept.bind(*instance, *args, **kwargs))

    def render(self, arguments: dict[str, Any]) -> str:
        return self._head + "".join([it.render(it.value(arguments)) for it in self._fields])

    def render_retyped(self, arguments: dict[str, Any]) -> list[str]:
        """The keys of the same call with its first ids in every type."""
        choices: list[list[str]] = []
        for field in self._fields:
            forms = field.retyped(field.value(arguments))
            has_room = sum(len(choice) > 1 for choice in choices) < _MAX_RETYPED
            choices.append([*dict.fromkeys(map(field.render, forms if has_room else forms[:1]))])
        return [self._head + "".join(parts) for parts in itertools.product(*choices)]

    def _complete(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        bound.apply_defaults()
        if self._keywords in bound.arguments:
            bound.arguments[self._keywords] = dict(sorted(bound.arguments[self._keywords].items()))
        return bound.arguments
