"""Print a pipeline as inline text that parses back."""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping

import attrs

from passman import registry
from passman.base import Pass
from passman.options import Word, default_of
from passman.pipelines.combinators import Group, Sequence
from passman.pipelines.syntax import WORD


def to_text(pass_: Pass) -> str:
    if type(pass_) is Sequence and len(pass_.passes) > 1 and not pass_.title:
        return ",".join(map(_nested, pass_.passes))
    return _nested(pass_)


def value_to_text(value: object) -> str:
    if isinstance(value, enum.Enum):
        return value_to_text(value.value)
    if isinstance(value, tuple | list):
        return f"[{','.join(map(value_to_text, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{value_to_text(key)}={value_to_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, set | frozenset):
        return value_to_text(sorted(value))
    if value is None or isinstance(value, bool | int | float):
        return str(value).lower()
    text = str(value)
    return text if WORD.fullmatch(text) and Word(text).literal() == text else json.dumps(text, ensure_ascii=False)


def _nested(pass_: Pass) -> str:
    is_group = isinstance(pass_, Group)
    fields = [field for field in attrs.fields(type(pass_)) if field.init and not (is_group and field.name == "passes")]
    values = {field.alias: value for field in fields if (value := getattr(pass_, field.name)) != default_of(field)}
    name = "" if type(pass_) is Sequence and not values else value_to_text(registry.name_of(type(pass_)))
    children = f"({','.join(map(_nested, pass_.passes))})" if isinstance(pass_, Group) else ""
    return name + (value_to_text(values) if values else "") + children
