"""Check a pass on many generated modules."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterable, Mapping

import attrs

from passman import ir
from passman.clusters import Cluster
from passman.ir import DType, Module, UsageError
from passman.pipelines import PassLike
from passman.pipelines.combinators import Group
from passman.results import PassError
from passman.testing import tensorflow_runs
from passman.testing.aiming import Aim
from passman.testing.aiming.sketching import changed_nodes
from passman.testing.aiming.stages import Stage, Stages, leaves, with_requirements
from passman.testing.checks import CLUSTER, SLOW_CPU, Checker, Verdict, as_module
from passman.testing.coverage import Coverage
from passman.testing.failure import Failure
from passman.testing.generation.signatures import NARROW
from passman.testing.generation.strategy import Menu
from passman.testing.leeway import Standard
from passman.testing.outcome import RunError
from passman.testing.reduction import blame, shrink
from passman.wording import some

EXAMPLES = 1000
_SHRINKING_SECONDS = 30.0
_MOST_STEPS = 12
_FEW_NODES, _MOST_FAILURES, _FURTHER_EXAMPLES = 8, 3, 50


class NeverFired(AssertionError):
    """The pass changed none of the modules, or none whose answers could be compared. So nothing was learnt about it."""


@attrs.define
class FuzzSummary:
    """How much a round of fuzzing tested."""

    examples: int = 0
    changed: int = 0
    not_compared: int = 0  # changed, but the answers are undefined or need an op that nothing here can run
    in_tensorflow: int = 0  # changed, and run there before and after
    compiled: int = 0  # of those, with parts that XLA compiled
    # Where the pass stops, or its result does not run, but only for narrow dtypes or empty arrays. One of each kind.
    limits: list[Failure] = attrs.Factory(list)
    _coverage: Coverage = attrs.field(factory=Coverage, init=False, repr=False)

    @property
    def tried(self) -> Mapping[str, Mapping[str, set[str]]]:
        """By op that the pass changed: the values of each attribute, and the `rank` and `sizes` of its operand."""
        return {op: dict(values) for op, values in self._coverage.values.items()}

    def __str__(self) -> str:
        doubts = f"; the answers of {self.not_compared} could not be compared" if self.not_compared else ""
        return f"changed {self.changed} of {self.examples} modules{doubts}"

    def details(self) -> str:
        """Who judged, and what the pass was tried on."""
        judge = f"TensorFlow ran {self.in_tensorflow} of them" + f", {self.compiled} compiled" * bool(self.compiled)
        lines = [f"{judge}." if self.in_tensorflow else "TensorFlow ran none of them."]
        return "\n".join([*lines, *(["", "It was tried on:", str(self._coverage)] if self._coverage.counts else [])])

    def _add(self, module: Module, verdict: Verdict) -> None:
        self.changed += 1
        self.not_compared += verdict.doubt is not None
        self.in_tensorflow += verdict.in_tensorflow
        self.compiled += verdict.was_compiled
        if verdict.doubt is None:
            self._coverage.add(changed_nodes(module, verdict.result))


def fuzz(
    passes: PassLike,
    *,
    ops: Iterable[str] | None = None,
    without: Iterable[str] = (),
    skip: Iterable[str] = (),
    examples: int = EXAMPLES,
    seconds: float = math.inf,
    seed: int = 0,
    cluster: Cluster | str | None = None,
    progress: Callable[[str, int], object] = lambda text, advance: None,
    model: Module | str | None = None,
    tolerance: float | None = None,
    strict: bool = False,
) -> FuzzSummary:
    """`check` a pass on generated modules. Raise the first `Failure`, shrunk, or `NeverFired`.

    `ops` and `without` are as for `modules`. By default, `ops` are those that the pass's code names. Half the modules
    are mutated pieces of the `model`, if there is one. With no `cluster`, two simulated ones take turns.
    """
    menu = Menu.of(ops or (), without, (), _MOST_STEPS)
    checker = Checker.of(passes, skip, cluster or CLUSTER, Standard(tolerance, strict, "tensorflow" in menu.features))
    if checker.standard.uses_kernels:
        tensorflow_runs.start()
    deadline, source = time.monotonic() + seconds, random.Random(seed)
    stages = Stages([checker] if cluster else [checker, attrs.evolve(checker, cluster=SLOW_CPU)], source)
    round_ = _Round(checker, stages, Aim(leaves(checker.pass_), menu, source), lambda text: progress(text, 0))
    if model is not None:
        round_.study(as_module(model))
    summary = round_.summary
    while summary.examples < examples and (time.monotonic() < deadline or not summary.examples):
        round_.try_one()
        if round_.is_over:
            break
        progress(str(summary), 1)
    return round_.finish()


@attrs.define(eq=False)
class _Round:
    checker: Checker
    stages: Stages
    aim: Aim
    progress: Callable[[str], object]
    summary: FuzzSummary = attrs.Factory(FuzzSummary)
    _refusal: UsageError | None = None  # its options name something that a module lacks
    _doubt: RunError | None = None
    _failures: list[Failure] = attrs.Factory(list)
    _last_example: float = math.inf

    @property
    def is_over(self) -> bool:
        return self.summary.examples >= self._last_example

    def study(self, model: Module) -> None:
        self.progress("running the pass on the model")
        result = model
        with contextlib.suppress(PassError):  # a piece will show that too, and is quicker to shrink
            result = self.checker.run(model := with_requirements(self.checker, model))
        self.aim.study(model, result)

    def try_one(self) -> None:
        self.summary.examples += 1
        try:
            self._examine(self.stages.choose())
        except UsageError as error:
            self._refusal = error
        except Failure as failure:
            self._judge(failure)

    def finish(self) -> FuzzSummary:
        summary = self.summary
        if self._failures:
            raise min(self._failures, key=lambda failure: failure.nodes)
        if summary.changed > summary.not_compared:
            return summary
        if summary.limits:  # it works on nothing else
            raise summary.limits[0]
        if summary.changed:
            advice = "install TensorFlow, teach the interpreter its ops, or skip 'answers'"
            raise NeverFired(f"the pass {summary}, as in this case: {self._doubt}; {advice}")
        raise NeverFired(f"the pass never fired in {summary.examples} modules{self._advice()}")

    def _examine(self, stage: Stage) -> None:
        example = self.aim.example(stage.devices)
        module = stage.prepared(example.module)
        verdict = stage.checker.examine(module, example.inputs, self.aim.watching(module))
        if verdict.has_changed:
            stage.changed += 1
            self.summary._add(module, verdict)
            self.aim.fired(module, verdict.result)
            self._doubt = verdict.doubt or self._doubt

    def _judge(self, failure: Failure) -> None:
        """A wrong answer always fails. A stop that only unusual arrays cause is a limit of the pass, unless strict."""
        if self._is_limit(failure) and any(failure.kind == known.kind for known in self.summary.limits):
            return
        narrowed = failure
        if isinstance(self.checker.pass_, Group):
            with contextlib.suppress(RunError):
                narrowed = (
                    blame(attrs.evolve(self.checker, cluster=failure.cluster), failure.module, failure.inputs)
                    or failure
                )
        narrowed = shrink(narrowed, _SHRINKING_SECONDS, self.progress)
        narrowed.__cause__ = failure.__cause__
        if self._is_limit(narrowed):
            self.summary.limits.append(narrowed)
            return
        # Shrinking finds a local minimum. If that is large, the same fault may soon show in a plainer module.
        self._failures.append(narrowed)
        is_enough = narrowed.nodes <= _FEW_NODES or len(self._failures) == _MOST_FAILURES
        self._last_example = min(self._last_example, self.summary.examples + _FURTHER_EXAMPLES * (not is_enough))

    def _is_limit(self, failure: Failure) -> bool:
        return failure.is_loud and not self.checker.standard.is_strict and _is_unusual(failure.module)

    def _advice(self) -> str:
        if self._refusal:
            return f" ({self._refusal}); give it other options"
        if self.aim.unknown_ops:
            return f": there is no recipe for {some(sorted(self.aim.unknown_ops), 3)}; write one, or use --from MODEL"
        aimed = f", which were rich in {some(self.aim.ops, 6)}" if self.aim.ops else ""
        return f"{aimed}; give a model that it changes with --from MODEL, or name what it matches with --favour OP>OP"


def _is_unusual(module: Module) -> bool:
    """Whether it has a narrow dtype, or an input with no elements."""
    nodes = [node for body in module.bodies() for node in body]
    shapes = ir.step(module).shapes.values()
    if any(0 in (shape.dims or ()) for shape in shapes):
        return True
    return any(value in NARROW for node in nodes for value in node.attrs.values() if isinstance(value, DType))
