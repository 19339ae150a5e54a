"""Check a pass on many generated modules."""

from __future__ import annotations

import contextlib
import inspect
import math
import random
import re
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from passman.base import Pass
from passman.clusters import Cluster
from passman.ir import Module, UsageError
from passman.pipelines import PassLike
from passman.pipelines.combinators import Group
from passman.testing.checks import CLUSTER, Checker
from passman.testing.failure import Failure
from passman.testing.generation.strategy import Menu, steerable_ops
from passman.testing.inputs import Inputs
from passman.testing.outcome import RunError
from passman.testing.reduction import blame, shrink

EXAMPLES = 1000
_SHRINKING_SECONDS = 30.0
_MOST_STEPS = 12


class NeverFired(AssertionError):
    """The pass changed none of the modules, so nothing was learnt about it."""


@attrs.define
class FuzzSummary:
    """How much a round of fuzzing tested."""

    examples: int = 0
    changed: int = 0
    not_compared: int = 0  # changed, but the answers are undefined or need an op that nothing here can run

    def __str__(self) -> str:
        doubts = f"; the answers of {self.not_compared} could not be compared" if self.not_compared else ""
        return f"changed {self.changed} of {self.examples} modules{doubts}"


def fuzz(
    passes: PassLike,
    *,
    ops: Iterable[str] | None = None,
    without: Iterable[str] = (),
    skip: Iterable[str] = (),
    examples: int = EXAMPLES,
    seconds: float = math.inf,
    seed: int = 0,
    cluster: Cluster | str = CLUSTER,
    progress: Callable[[str, int], object] = lambda text, advance: None,
) -> FuzzSummary:
    """`check` a pass on generated modules. Raise the first `Failure`, shrunk, or `NeverFired`.

    `ops` and `without` are as for `modules`. By default, `ops` are those that the pass's source names.
    """
    checker, summary, source = Checker.of(passes, skip, cluster), FuzzSummary(), random.Random(seed)
    devices = [f"{name.type}:{name.id}" for name in checker.loaded_cluster.device_names]
    menu = Menu.of(_named_by(checker.pass_) if ops is None else ops, without, dict.fromkeys(devices), _MOST_STEPS)
    reason, deadline = "", time.monotonic() + seconds
    while summary.examples < examples and (time.monotonic() < deadline or not summary.examples):
        summary.examples += 1
        try:
            module = _prepared(checker, menu.varied(source).sample(source))
            verdict = checker.examine(module, Inputs())
        except UsageError as error:  # its options name something that this module lacks
            reason = f" ({error})"
        except Failure as failure:
            raise _narrowed(checker, failure, lambda text: progress(text, 0)) from failure.__cause__
        else:
            summary.changed += verdict.has_changed
            summary.not_compared += verdict.doubt is not None
        progress(str(summary), 1)
    if not summary.changed:
        advice = "steer toward the ops that it matches, or give it other options"
        raise NeverFired(f"the pass never fired in {summary.examples} modules{reason}: {advice}")
    return summary


def _prepared(checker: Checker, module: Module) -> Module:
    """The module with the properties that the pass requires."""
    for needed in (needed for leaf in _leaves(checker.pass_)[:1] for needed in leaf.requires):
        if not needed.holds(module):
            module = Checker.of(needed.provider, (), checker.cluster).run(module)
    return module


def _narrowed(checker: Checker, failure: Failure, progress: Callable[[str], object]) -> Failure:
    if isinstance(checker.pass_, Group):
        with contextlib.suppress(RunError):
            failure = blame(checker, failure.module, failure.inputs) or failure
    return shrink(failure, _SHRINKING_SECONDS, progress)


def _leaves(pass_: Pass) -> list[Pass]:
    return list(pass_.leaves()) if isinstance(pass_, Group) else [pass_]


def _named_by(pass_: Pass) -> list[str]:
    """The ops in the definition of a pass, or if it names none, in the file around it."""
    named = set[str]()
    for cls in map(type, _leaves(pass_)):
        file = sys.modules.get(cls.__module__)
        named |= _ops_in(getattr(file, cls.__name__, None)) or _ops_in(file)
    return sorted(named)


def _ops_in(definition: Any) -> frozenset[str]:
    try:
        return steerable_ops().intersection(re.findall(r"\w+", inspect.getsource(definition)))
    except (OSError, TypeError):  # a pass that was typed at a prompt has no source
        return frozenset()
