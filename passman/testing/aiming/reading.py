"""What a pass's own code names: ops, numbers and words. It is read from the bytecode, so no source file is needed."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, cast

import attrs

from passman.base import Pass
from passman.ir import DType
from passman.testing.generation import catalogue
from passman.testing.generation.choices import Hints
from passman.testing.generation.constructs import CONSTRUCTS

_MOST_ENTRIES = 48  # a longer table lists the ops that a pass avoids, or nearly all that there are
_MOST_OPS = 12  # once the nearer code names so many, the rest is not read for ops
_LONGEST_VECTOR = 8
_DEEPEST_TABLE = 4


@attrs.define(eq=False)
class Source:
    """The code that the passes reach in their own packages, nearest first."""

    packages: frozenset[str]
    files: set[str] = attrs.Factory(set)
    ops_in_arguments: set[str] = attrs.Factory(set)  # seen while tracing: a table of ops may be loaded, not written
    _literals: list[list[object]] = attrs.Factory(list)  # by distance
    _seen: dict[int, object] = attrs.Factory(dict)

    @staticmethod
    def of(passes: Iterable[Pass]) -> Source:
        passes = list(passes)
        source = Source(frozenset(_package(type(pass_).__module__) for pass_ in passes))
        layer: list[object] = [part for each in passes for part in (type(each), *attrs.astuple(each, recurse=False))]
        while layer:
            source._literals.append(layer)
            layer = [part for found in layer for part in source._parts(found)]
        return source

    def hints(self) -> Hints:
        found, ops = [each for layer in self._literals for each in layer], dict[str, None]()
        for layer in self._literals:
            words = (word for each in layer if isinstance(each, str) for word in each.replace("|", " ").split())
            named = [word for word in words if word[0].isupper() or word in CONSTRUCTS]
            ops |= dict.fromkeys(filter(catalogue.can_generate, named)) if len(ops) < _MOST_OPS else {}
        numbers = {each for each in found if type(each) in (int, float) and isinstance(each, int | float)}
        return Hints(
            tuple(sorted(op for op in ops if op != "twin")),
            tuple(sorted(number for number in numbers if math.isfinite(number) and abs(number) <= 1e4)),
            frozenset(
                text for each in found if isinstance(each, str | DType) for text in (str(each), str(each).lower())
            ),
            tuple(sorted({tuple(each) for each in found if isinstance(each, tuple | list) and _is_vector(each)})),
        )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[set[tuple[CodeType, int]]]:
        """Collect the instructions of this code that run meanwhile. Lines would not show how far a condition got."""
        reached, earlier = set[tuple[CodeType, int]](), sys.gettrace()

        def trace(frame: FrameType, event: str, argument: object) -> Any:
            if frame.f_code.co_filename not in self.files:
                return None
            if event == "call" and id(frame.f_code) not in self._seen:
                self._seen[id(frame.f_code)] = frame.f_code
                self.ops_in_arguments.update(_sets_of_ops(frame.f_locals, _DEEPEST_TABLE))
            frame.f_trace_opcodes = True
            reached.add((frame.f_code, frame.f_lasti))
            return trace

        sys.settrace(earlier or trace)  # a debugger keeps its place
        try:
            yield reached
        finally:
            sys.settrace(earlier)

    def _parts(self, found: object) -> Iterable[object]:
        if id(found) in self._seen:
            return ()
        self._seen[id(found)] = found
        if isinstance(found, tuple | list | set | frozenset | Mapping) and len(found) <= _MOST_ENTRIES:
            return [*found, *(found.values() if isinstance(found, Mapping) else ())]
        if isinstance(found, type):
            return [m for cls in found.__mro__ if self._is_own(cls.__module__) for m in _members(cls)]
        return self._parts_of_function(found) if isinstance(found, FunctionType) else ()

    def _parts_of_function(self, function: FunctionType) -> Iterator[object]:
        """A function of the framework's may be a wrapper, with the pass's own in its closure."""
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it may be empty
                yield cell.cell_contents
        if not self._is_own(function.__globals__.get("__name__", "")):
            return
        self.files.add(function.__code__.co_filename)
        yield from function.__defaults__ or ()
        for code in _nested(function.__code__):
            yield from (each for each in code.co_consts if each != function.__doc__ and not isinstance(each, CodeType))
            for name in code.co_names:
                yield name.lower()  # as in `DType.BFLOAT16`
                yield (named := function.__globals__.get(name))
                if isinstance(named, ModuleType) and self._is_own(named.__name__):
                    yield from map(vars(named).get, code.co_names)

    def _is_own(self, module: str) -> bool:
        return _package(module) in self.packages


def _package(module: str) -> str:
    """The built-in passes are not the framework that they share a name with."""
    return ".".join(module.split(".")[: 2 if module.startswith("passman.") else 1])


def _members(cls: type) -> list[object]:
    return [getattr(member, "__func__", member) for name, member in vars(cls).items() if not name.startswith("__")]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _nested(inner)


def _sets_of_ops(found: object, depth: int) -> Iterator[str]:
    """The members of small frozen sets of ops, other than those that describe the module or the run."""
    if isinstance(found, frozenset) and len(found) <= _MOST_OPS:
        yield from (op for op in found if isinstance(op, str) and op[:1].isupper() and catalogue.can_generate(op))
    elif depth and isinstance(found, Mapping) and len(found) <= _MOST_ENTRIES:
        for part in found.values():
            yield from _sets_of_ops(part, depth - 1)
    elif depth and attrs.has(type(found)) and not type(found).__module__.startswith(("passman.ir", "passman.context")):
        for field in attrs.fields(cast(Any, type(found))):  # one that is being made may not have them all yet
            yield from _sets_of_ops(getattr(found, field.name, None), depth - 1)


def _is_vector(items: tuple[Any, ...] | list[Any]) -> bool:
    return 0 < len(items) <= _LONGEST_VECTOR and all(type(item) is int and abs(item) < 100 for item in items)
