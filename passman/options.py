"""Fill an attrs record from options that a person typed, with errors that name the key."""

from __future__ import annotations

import enum
import functools
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs
import cattrs

from passman.ir import UsageError
from passman.ir.errors import suggest

T = TypeVar("T")


def read_toml(path: Path, format_version: int) -> dict[str, Any]:
    """A TOML file's table, less its `format_version`. A file with none is taken to be of the first version."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: it is not valid TOML in UTF-8: {error}") from None
    version = table.pop("format_version", 1)
    if version not in range(1, format_version + 1):
        raise UsageError(f"{path}: its format_version is {version!r}, but this passman reads up to {format_version}")
    return table


def structure(cls: type[T], given: Mapping[str, Any], owner: str, /, **ready: Any) -> T:
    """An instance of `cls`. The `given` values are checked and converted, the `ready` ones passed as they are."""
    values = ready | convert(cls, given, owner)
    if missing := [name for name, f in options_of(cls).items() if f.default is attrs.NOTHING and name not in values]:
        raise UsageError(f"{owner} needs a value for {missing[0]!r}")
    try:
        return cls(**values)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{owner}: {error.args[0]}") from None


def convert(cls: type, given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    fields, values = options_of(cls), {}
    for key, value in given.items():
        name = key.replace("-", "_")
        if name not in fields:
            hint = suggest(name, fields) or (f"; it takes {', '.join(fields)}" if fields else "; it takes none")
            raise UsageError(f"{owner} has no option {key!r}{hint}")
        kind = fields[name].type or Any
        if typing.get_origin(kind) in (tuple, list, frozenset, set) and not isinstance(value, list | tuple):
            value = [value]
        try:
            values[name] = _converter().structure(value, kind)
        except (TypeError, ValueError, KeyError, cattrs.CattrsError):
            raise UsageError(f"{owner}: {key!r} must be {describe(kind)}, not {value!r}") from None
    return values


def options_of(cls: type) -> dict[str, attrs.Attribute[Any]]:
    if not attrs.has(cls):
        return {}
    return {field.alias: _with_type(cls, field) for field in attrs.fields(cls) if field.init}


def describe(kind: Any) -> str:
    """A type, in words."""
    arguments = typing.get_args(kind)
    if isinstance(kind, enum.EnumMeta):
        return f"one of {', '.join(str(member.value) for member in kind)}"  # type: ignore[var-annotated]
    if typing.get_origin(kind) is typing.Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if typing.get_origin(kind) in (tuple, list, frozenset, set):
        return f"a list, each {describe(arguments[0])}"
    if type(None) in arguments:
        return " or ".join(map(describe, arguments))
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "none"}
    return words.get(kind) or f"a {getattr(kind, '__name__', kind)}"


def _with_type(cls: type, field: attrs.Attribute[Any]) -> attrs.Attribute[Any]:
    if not isinstance(field.type, str):
        return field
    owner = next(base for base in cls.__mro__ if field.name in vars(base).get("__annotations__", ()))
    holder = type("_", (), {"__annotations__": {field.name: field.type}, "__module__": owner.__module__})
    return field.evolve(type=typing.get_type_hints(holder)[field.name])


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
        converter.register_structure_hook_func(lambda t, kind=kind: t is kind, exactly(*accepted))  # type: ignore[misc]
    return converter
