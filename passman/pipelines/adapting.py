"""Turn what people write into a pass: a function, a class, a list, a name or a file."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import attrs

from passman import options
from passman.base import BodyPass, Pass
from passman.context import Context
from passman.ir import Editor, UsageError

PassLike: TypeAlias = "Pass | Callable[..., Any] | str | os.PathLike[str] | Iterable[PassLike]"


def as_pass(source: PassLike) -> Pass:
    """A pass from a pass, a class or a function, a list of these, inline text, or a TOML or Python file.

    To give a function its options, wrap it in `functools.partial`.
    """
    from passman.pipelines import combinators, loading  # they are built on this module

    if isinstance(source, Pass):
        return source
    if isinstance(source, str | os.PathLike):
        return loading.load(source)
    if attrs.has(type(source)):
        return _from_record(source)
    if callable(source):
        function, given = (source.func, source.keywords) if isinstance(source, functools.partial) else (source, {})
        cls = pass_class(function)
        return options.structure(cls, {}, f"the pass {cls.name!r}", **given)
    if not isinstance(source, Iterable):
        raise UsageError(f"{source!r} is neither a pass nor a pipeline")
    return combinators.Sequence(source)


def _from_record(record: Any) -> Pass:
    cls = record.__class__
    return pass_class(cls)(**{field.alias: getattr(record, field.name) for field in attrs.fields(cls) if field.init})


@functools.cache
def pass_class(source: Callable[..., Any]) -> type[Pass]:
    """The class of a pass that was written as a plain function, or as an attrs class with a `run` or `edit` method.

    A function takes an `Editor` or a `Module` first, a `context` if it wants one, and its options after that.
    """
    if not isinstance(source, type):
        return _class_of_function(source)
    if issubclass(source, Pass):
        return source
    if not attrs.has(source) or not (hasattr(source, "run") or hasattr(source, "edit")):
        raise UsageError(f"{source.__name__} is not a pass: it must be an attrs class with a `run` or `edit` method")
    base = Pass if hasattr(source, "run") else BodyPass
    named = {"name": name} if isinstance(name := getattr(source, "name", None), str) else {}
    return type(source.__name__, (source, base), {"__doc__": source.__doc__, "__module__": source.__module__, **named})


def _class_of_function(function: Callable[..., Any]) -> type[Pass]:
    title = getattr(function, "__name__", type(function).__name__).strip("<>")
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        raise UsageError(f"{title} is not a pass: it must take an editor or a module")
    subject, *rest = parameters
    fields = options.fields_of(function, skip=(subject.name, "context"))
    if taken := [name for name in fields if hasattr(BodyPass, name)]:
        raise UsageError(f"{title} cannot have an option called {taken[0]!r}: every pass has that attribute")

    def call(self: Pass, subject: object, context: Context) -> Any:
        extra = {"context": context} if any(p.name == "context" for p in rest) else {}
        return function(subject, **{name: getattr(self, name) for name in fields}, **extra)

    annotation = getattr(subject.annotation, "__name__", str(subject.annotation))
    edits = annotation.endswith(Editor.__name__) or (subject.annotation is subject.empty and "edit" in subject.name)
    body = {"edit" if edits else "run": call, "__doc__": function.__doc__}
    made = attrs.make_class(title, fields, (BodyPass if edits else Pass,), body, frozen=True, kw_only=True)
    made.__module__ = function.__module__
    return made
