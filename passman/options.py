"""Fill an attrs record from options that a person typed, with errors that name the key."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import tomllib
import types
import typing
from collections.abc import Callable, Collection, Container, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import attrs
import cattrs
from cattrs.strategies import configure_union_passthrough

from passman.ir import UsageError
from passman.ir.errors import suggest

T = TypeVar("T")

_COLLECTIONS = (tuple, list, frozenset, set)
_CONSTANTS = {"true": True, "false": False, "none": None}


class Word(str):
    """A value that was typed without quotes. Its option's type says whether `007` is a number or a name."""

    def literal(self) -> Any:
        """A truth value, none, a number, or else the text."""
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(self)
        return _CONSTANTS.get(self.lower(), str(self))


def read_toml(path: Path, format_version: int) -> dict[str, Any]:
    """A TOML file's table, less its `format_version`. A file with none is taken to be of the first version."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: it is not valid TOML in UTF-8: {error}") from None
    version = table.pop("format_version", 1)
    if type(version) is not int:
        raise UsageError(f"{path}: its format_version must be a whole number with no quotes, not {version!r}")
    if version not in range(1, format_version + 1):
        raise UsageError(f"{path}: its format_version is {version!r}, but this passman reads up to {format_version}")
    return table


def structure(cls: Callable[..., T], given: Mapping[str, Any], owner: str, /, **ready: Any) -> T:
    """An instance of `cls`. The `given` values are checked and converted, the `ready` ones passed as they are."""
    values = ready | convert(cls, given, owner)
    if missing := [name for name, f in options_of(cls).items() if f.default is attrs.NOTHING and name not in values]:
        raise UsageError(f"{owner} needs a value for {missing[0]!r}")
    try:
        return cls(**values)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{owner}: {error.args[0]}") from None


def convert(cls: Callable[..., Any], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    fields, values = options_of(cls), {}
    check_names(given, fields, owner)
    for key, value in given.items():
        name = key.replace("-", "_")
        kind = fields[name].type or Any
        try:
            values[name] = _converter().structure(_read_as(value, kind), kind)
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError, cattrs.errors.CattrsError):
            raise UsageError(f"{owner}: {key!r} must be {describe(kind)}, not {_read_as(value, Any)!r}") from None
    return values


def check_names(given: Collection[str], known: Collection[str], owner: str) -> None:
    for key in given:
        if (name := key.replace("-", "_")) not in known:
            hint = suggest(name, known) or f"; it takes {', '.join(known) or 'none'}"
            raise UsageError(f"{owner} has no option {key!r}{hint}")


def _read_as(value: Any, kind: Any) -> Any:
    """Settle what bare words mean, and let one item stand for a list of it."""
    choices = typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)
    if type(None) in choices and (value is None or (isinstance(value, Word) and value.literal() is None)):
        return None
    kind, *others = [choice for choice in choices if choice is not type(None)] or [Any]
    arguments, is_collection = typing.get_args(kind), not others and (typing.get_origin(kind) or kind) in _COLLECTIONS
    if is_collection or isinstance(value, list):
        items = value if isinstance(value, _COLLECTIONS) else [value]
        return [_read_as(item, arguments[0] if is_collection and arguments else Any) for item in items]
    if isinstance(value, dict):
        return {key: _read_as(item, arguments[-1] if arguments else Any) for key, item in value.items()}
    if isinstance(value, Word):
        return str(value) if not others and _is_text(kind) else value.literal()
    return value


def _is_text(kind: Any) -> bool:
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return all(isinstance(member.value, str) for member in kind)
    if typing.get_origin(kind) is typing.Literal:
        return all(isinstance(choice, str) for choice in typing.get_args(kind))
    return kind in (str, Path)


@functools.cache
def options_of(factory: Callable[..., Any]) -> dict[str, attrs.Attribute[Any]]:
    """The fields of an attrs class, or the parameters of any other class or function, as typed fields."""
    if isinstance(factory, type) and attrs.has(factory):
        return {field.alias: _with_type(factory, field) for field in attrs.fields(factory) if field.init}
    return options_of(attrs.make_class("Options", fields_of(factory), kw_only=True))


def fields_of(function: Callable[..., Any], skip: Container[str] = ()) -> dict[str, Any]:
    """An attrs field for each named parameter. One with no annotation has the type of its default.

    `Annotated[int, "how many"]` gives it a line of help.
    """
    fields = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in skip and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = attrs.NOTHING if parameter.default is parameter.empty else parameter.default
            implied = Any if default is attrs.NOTHING or default is None else type(default)
            kind = implied if parameter.annotation is parameter.empty else parameter.annotation
            kind = _resolve(kind, function.__module__, include_extras=True)
            kind, *notes = typing.get_args(kind) if typing.get_origin(kind) is Annotated else [kind]
            metadata = {"help": notes[0]} if notes and isinstance(notes[0], str) else {}
            fields[name] = attrs.field(default=default, type=kind, metadata=metadata)
    return fields


def default_of(field: attrs.Attribute[Any]) -> object:
    """An option's default value, or `attrs.NOTHING`."""
    factory = getattr(field.default, "factory", None)
    if factory is None:
        return field.default
    return attrs.NOTHING if getattr(field.default, "takes_self", False) else factory()


def describe(kind: Any) -> str:
    """A type, in words."""
    arguments = typing.get_args(kind)
    if isinstance(kind, enum.EnumMeta):
        return f"one of {', '.join(str(member.value) for member in kind)}"  # type: ignore[var-annotated]
    if typing.get_origin(kind) is typing.Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if (typing.get_origin(kind) or kind) in _COLLECTIONS:
        return f"a list, each {describe(arguments[0])}" if arguments else "a list"
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return " or ".join(map(describe, arguments))
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "none"}
    return "any value" if kind is Any else words.get(kind) or f"a {getattr(kind, '__name__', kind)}"


def _with_type(cls: type, field: attrs.Attribute[Any]) -> attrs.Attribute[Any]:
    owner = next((base for base in cls.__mro__ if field.name in inspect.get_annotations(base)), cls)
    return field.evolve(type=_resolve(field.type, owner.__module__))


def _resolve(annotation: Any, module: str, include_extras: bool = False) -> Any:
    if not isinstance(annotation, str):
        return annotation
    holder = type("Holder", (), {"__annotations__": {"it": annotation}, "__module__": module})
    try:
        return typing.get_type_hints(holder, include_extras=include_extras)["it"]
    except NameError as error:
        raise UsageError(f"in {module}, the type of an option must be importable at run time: {error}") from None


@functools.cache
def _converter() -> cattrs.Converter:
    """cattrs would take 2.5 for a whole number and "no" for true."""

    def exactly(*accepted: type) -> Any:
        def check(value: Any, kind: type) -> Any:
            if type(value) not in accepted:
                raise TypeError(value)
            return kind(value)

        return check

    converter = cattrs.Converter(detailed_validation=False, forbid_extra_keys=True)
    for kind, accepted in {bool: (bool,), int: (int,), float: (int, float), str: (str, int, float)}.items():
        converter.register_structure_hook(kind, exactly(*accepted))
    configure_union_passthrough(bool | int | float | str | None, converter)
    return converter
