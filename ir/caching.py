"""Analyses that are computed once per value. The IR is immutable, so a result cannot go stale."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar


class Subject(Protocol):
    @property
    def analyses(self) -> dict[Hashable, Any]: ...


S = TypeVar("S", bound=Subject)
P = ParamSpec("P")
R = TypeVar("R")


def analysis(compute: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], R]:
    """Keep a function's result on its first argument: a graph, a body or a module. The others must be hashable."""

    @functools.wraps(compute)
    def cached(subject: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (cached, *args, *kwargs.items()) if args or kwargs else cached
        if key not in subject.analyses:
            subject.analyses[key] = compute(subject, *args, **kwargs)
        result: R = subject.analyses[key]
        return result

    return cached


class lazy(Generic[R]):
    """`functools.cached_property` without the lock that it takes before Python 3.12, for very many small objects."""

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> R:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


@contextlib.contextmanager
def rare_collection() -> Iterator[None]:
    """Run the cycle collector seldom. Passes keep most of what they make, so looking for garbage is mostly wasted."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and 1_000_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def bulk_allocation() -> Iterator[None]:
    """Pause the cycle collector, which otherwise rescans a large graph many times while it is being built."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
