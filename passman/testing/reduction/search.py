"""Try the steps until none keeps the failure."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from passman import ir
from passman.base import Pass
from passman.clusters import Cluster
from passman.instruments import Instrument
from passman.ir import ModelError, Module, PassmanError, UsageError, versions
from passman.ir.traits.families import VARIABLES
from passman.pipelines import PassLike
from passman.pipelines.combinators import Group
from passman.results import PassError, Record
from passman.testing import tensorflow_runs
from passman.testing.checks import CLUSTER, Checker, as_module
from passman.testing.failure import Failure
from passman.testing.inputs import Inputs, variable_name
from passman.testing.leeway import Standard
from passman.testing.legality import illegal_xla_cluster
from passman.testing.outcome import RunError
from passman.testing.reduction import cutting, details, functions
from passman.testing.reduction.specimen import Specimen

Step = Callable[[Specimen], Iterator[Specimen]]
# The boldest come first.
_STEPS: tuple[Step, ...] = (
    cutting.outside_step,
    cutting.stretches,
    functions.splices,
    cutting.regions,
    cutting.first_trips,
    cutting.bypasses,
    functions.plain_calls,
    functions.fewer_branches,
    functions.narrower,
    details.roots,
    details.decorations,
    details.sizes,
    details.weights,
)
SECONDS = 300.0


def reduce(
    passes: PassLike,
    module: Module | str,
    *,
    feeds: Mapping[str, Any] = {},
    skip: Iterable[str] = (),
    cluster: Cluster | str = CLUSTER,
    seconds: float = SECONDS,
    progress: Callable[[str], object] = str,
    tolerance: float | None = None,
    strict: bool = False,
) -> Failure | None:
    """A pipeline's first failure on a module, if any, with the guilty pass alone and the module shrunk.

    Shrinking stops after `seconds`. If nothing fails, but the answers cannot be compared, that raises `RunError`.
    """
    module, checker = as_module(module), Checker.of(passes, skip, cluster, Standard(tolerance, strict))
    ir.verify(module)
    variables = _stored_variables(module) if "answers" in checker.checks else {}
    inputs = attrs.evolve(Inputs.checked(module, feeds, {}), variables=variables)
    failure = blame(checker, module, inputs, progress)
    return failure and shrink(failure, seconds, progress)


def blame(checker: Checker, module: Module, inputs: Inputs, progress: Callable[[str], object] = str) -> Failure | None:
    """Run a pipeline, then check each of its passes on the module that it was given, and last the whole."""
    runs, doubt = _Runs(), None
    if isinstance(checker.pass_, Group):
        try:
            checker.run(module, runs)
        except PassError as error:
            runs.seen.append((error.pass_, error.module))
    for pass_, given in [*runs.seen, (checker.pass_, module)]:
        progress(f"checking {pass_.name}")
        try:
            doubt = attrs.evolve(checker, pass_=pass_).examine(given, inputs).doubt or doubt
        except Failure as failure:
            return failure
    if doubt:
        raise RunError(f"nothing failed, but the answers cannot be compared: {doubt}")
    return None


def shrink(failure: Failure, seconds: float = SECONDS, progress: Callable[[str], object] = str) -> Failure:
    """Sessions are slow to load, so the interpreter leads if it sees the failure too. TensorFlow has the last word."""
    deadline = time.monotonic() + seconds
    if failure.check == "answers" and failure.standard.uses_sessions:
        quick = _Search(failure, attrs.evolve(failure.standard, uses_sessions=False), deadline, progress)
        if quick.descend() and (confirmation := _Search(quick.failure, failure.standard, deadline, progress)).fails():
            return confirmation.failure.with_traceback(None)
    search = _Search(failure, failure.standard, deadline, progress)
    search.descend()
    return search.failure.with_traceback(None)


@attrs.define
class _Runs(Instrument):
    """The passes that changed the module, each with its input. A variant's draft may differ, since it is guarded."""

    seen: list[tuple[Pass, Module]] = attrs.Factory(list)

    def after(self, record: Record, before: Module, after: Module) -> None:
        if record.changed and not isinstance(record.pass_, Group) and not versions.is_speculative(before):
            self.seen.append((record.pass_, before))


class _Search:
    def __init__(
        self, failure: Failure, standard: Standard, deadline: float, progress: Callable[[str], object]
    ) -> None:
        self.failure, self._deadline, self._progress = failure, deadline, progress
        self._checker = Checker(failure.pass_, frozenset({"valid", failure.check}), failure.cluster, standard)
        # Other failures need no run of a user's model, and so no op that may write a file is ever run for them.
        may_use_tensorflow = standard.uses_kernels and (failure.check == "answers" or not failure.module.origin)
        self._best = Specimen.of(failure.module, failure.inputs, may_use_tensorflow)

    def fails(self) -> bool:
        return self._fails(self._best)

    def descend(self) -> bool:
        """Say whether the failure showed at all. It may need the file around the graphs, or another signature."""
        with contextlib.suppress(RunError):  # fix the inputs, which would otherwise change with their shapes
            inputs, module = self._best.inputs, self._best.module
            variables = {
                variable_name(node): inputs.for_variable(node) for node in module.graph if node.op in VARIABLES
            }
            fixed = attrs.evolve(inputs, feeds=inputs.for_step(module), variables=variables, limits={})
            self._best = attrs.evolve(self._best, inputs=fixed)
        if not self.fails():
            return False
        while any([self._exhaust(step) for step in _STEPS]):  # noqa: C419  (every step gets its turn)
            pass
        self._forget_inputs()
        return True

    def _exhaust(self, step: Step) -> bool:
        """Take a step as often as it helps. In a small module, go on from the candidate that last helped."""
        has_helped, start = False, 0
        while (position := self._first_that_helps(step, start)) is not None:
            has_helped, start = True, 0 if step is cutting.stretches else position
        return has_helped

    def _first_that_helps(self, step: Step, start: int) -> int | None:
        for position, candidate in itertools.islice(enumerate(step(self._best)), start, None):
            if time.monotonic() > self._deadline:
                break
            if self._is_smaller(candidate) and self._fails(candidate):
                self._best = candidate
                self._progress(f"shrinking: {self.failure.nodes} nodes")
                return position
        return None

    def _is_smaller(self, candidate: Specimen) -> bool:
        try:
            return candidate.size < self._best.size
        except ModelError:  # a step may propose an invalid module
            return False

    def _forget_inputs(self) -> None:
        """Leave out of the reproducer the values that can as well be made up."""
        inputs, module = self._best.inputs, self._best.module
        names = {variable_name(node) for body in module.bodies() for node in body if node.op in VARIABLES}
        variables = {name: array for name, array in inputs.variables.items() if name in names}
        for fewer in (Inputs(), Inputs(inputs.feeds), attrs.evolve(inputs, variables=variables)):
            if self._fails(attrs.evolve(self._best, inputs=fewer)):
                break

    def _fails(self, candidate: Specimen) -> bool:
        """Whether a candidate is as sound as the best so far, and fails in the same way. If so, keep its failure."""
        try:
            ir.verify(candidate.module, since=self._best.module)
            if illegal_xla_cluster(candidate.module) and not illegal_xla_cluster(self._best.module):
                return False
            standard = attrs.evolve(self._checker.standard, most_trips=candidate.most_trips)
            attrs.evolve(self._checker, standard=standard).examine(candidate.module, candidate.inputs)
        except (ModelError, UsageError):
            return False
        except Failure as failure:
            is_same = failure.kind == self.failure.kind
            if is_same and (failure.check == "answers" or candidate.trace or not self._best.trace):
                self.failure = failure
                return True
        return False


def _stored_variables(module: Module) -> Mapping[str, Any]:
    """A deep network with made-up weights overflows, so its own are worth the loading."""
    if any(node.op in VARIABLES for node in module.graph) and module.origin and tensorflow_runs.is_installed():
        with contextlib.suppress(PassmanError):
            return tensorflow_runs.stored_variables(module)
    return {}
