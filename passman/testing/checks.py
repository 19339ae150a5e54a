"""The promises that every pass makes, checked on one module."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import attrs

from passman import ir, registry
from passman.base import Pass
from passman.clusters import Cluster
from passman.instruments import Instrument
from passman.ir import ModelError, Module, UsageError
from passman.ir.errors import suggest
from passman.ir.steps import STEP, public_signatures
from passman.manager import PassManager
from passman.pipelines import PassLike, pipeline
from passman.results import PassError, Record
from passman.testing.comparing import Comparison
from passman.testing.failure import Failure
from passman.testing.generation.strategy import listed
from passman.testing.inputs import Inputs, promised_step
from passman.testing.leeway import Change, Standard
from passman.testing.legality import illegal_xla_cluster
from passman.testing.outcome import RunError

CHECKS = ("valid", "interface", "xla", "answers", "deterministic", "idempotent")
CLUSTER = "virtual{devices=[CPU:0,GPU:0]}"
SLOW_CPU = 'virtual{devices=["CPU:0=slow"]}'  # on which compiling pays for the smallest module


def check(
    passes: PassLike,
    module: Module | str,
    *,
    feeds: Mapping[str, Any] = {},
    variables: Mapping[str, Any] = {},
    skip: Iterable[str] = (),
    cluster: Cluster | str = CLUSTER,
    tolerance: float | None = None,
    strict: bool = False,
) -> Module:
    """Run a pass on a module or its text, and return the result. Raise `Failure` if one of the `CHECKS` fails.

    Feeds and starting values of variables that are not given are made up, in several ways. If the answers cannot be
    compared on any of them, that raises `RunError`.
    """
    module = as_module(module)
    checker = Checker.of(passes, skip, cluster, Standard(tolerance, strict))
    verdict = checker.examine(module, Inputs.checked(module, feeds, variables))
    if verdict.doubt:
        raise RunError(f"the answers cannot be compared; give feeds, or skip 'answers': {verdict.doubt}")
    return verdict.result


def as_module(module: Module | str) -> Module:
    return ir.parse(module) if isinstance(module, str) else module


@attrs.frozen(eq=False)
class Verdict:
    result: Module
    has_changed: bool
    doubt: RunError | None = None  # why the answers could not be compared
    in_tensorflow: bool = False
    was_compiled: bool = False


@attrs.frozen(eq=False, slots=False)
class Checker:
    pass_: Pass
    checks: frozenset[str]
    cluster: Cluster | str
    standard: Standard = attrs.Factory(Standard)

    @staticmethod
    def of(passes: PassLike, skip: Iterable[str], cluster: Cluster | str, standard: Standard | None = None) -> Checker:
        optional, skipped = CHECKS[1:], set(listed(skip))
        if unknown := sorted(skipped - set(optional)):
            hint = suggest(unknown[0], optional) or f"; choose from {', '.join(optional)}"
            raise UsageError(f"cannot skip {unknown[0]!r}{hint}")
        return Checker(pipeline(passes), frozenset(CHECKS) - skipped, cluster, standard or Standard())

    @property
    def loaded_cluster(self) -> Cluster:
        return _load(self.cluster) if isinstance(self.cluster, str) else self.cluster

    def run(self, module: Module, *instruments: Instrument) -> Module:
        return PassManager(self.pass_, self.loaded_cluster, instruments=instruments, price=False).run(module).module

    def examine(self, module: Module, inputs: Inputs, watch: AbstractContextManager[None] | None = None) -> Verdict:
        """Raise `Failure` for the first check that fails. The `watch` is around the first run of the pass."""
        case = _Case(self, module, inputs)
        with watch or nullcontext():
            result = case.result = case.attempt(module, "valid")
        has_changed, doubt = result != module, None
        if has_changed:
            case.check_writing(result)
            if "interface" in self.checks and (lost := _lost_from_interface(module, result)):
                raise case.failure("interface", f"changed the model's interface: {lost}", _without_names(lost))
            if "xla" in self.checks and (error := illegal_xla_cluster(result)) and not illegal_xla_cluster(module):
                raise case.failure("xla", f"left illegal marks: {error}", error.cause.split("'")[0])
            doubt = case.check_answers(result) if "answers" in self.checks else None
        if "deterministic" in self.checks and case.attempt(module, "deterministic") != result:
            raise case.failure("deterministic", "gave another result when it was run again on the same module")
        is_claimed = has_changed and self.pass_.is_idempotent and "idempotent" in self.checks
        if is_claimed and case.attempt(result, "idempotent") != result:
            raise case.failure("idempotent", "claims to be idempotent, but changed its own result")
        return Verdict(result, has_changed, doubt, case.in_tensorflow, case.was_compiled)


@attrs.define(eq=False)
class _Case:
    checker: Checker
    module: Module
    inputs: Inputs
    result: Module | None = None
    in_tensorflow: bool = False
    was_compiled: bool = False

    def failure(self, check: str, cause: str, kind: object = None) -> Failure:
        pass_, cluster, standard = self.checker.pass_, self.checker.cluster, self.checker.standard
        return Failure(check, cause, pass_, self.module, self.result, (check, kind), self.inputs, cluster, standard)

    def attempt(self, module: Module, check: str) -> Module:
        last = _LastResult()
        try:
            return self.checker.run(module, last)
        except PassError as error:
            self.result = self.result or (last.module if last.pass_ is error.pass_ else None)
            cause = str(error).removeprefix(f"the pass {self.checker.pass_.name!r} ")
            when = "" if check == "valid" else ", when it was run again"
            raise self.failure(check, cause + when, _kind_of(error)) from error.__cause__

    def check_writing(self, result: Module) -> None:
        """The verifier does not look into every attribute. Only what is new is written, to spare the weights."""
        old = {id(node.attrs) for body in self.module.bodies() for node in body}
        new = (node for body in result.bodies() for node in body if id(node.attrs) not in old)
        bare = tuple(attrs.evolve(node, inputs=(), controls=()) for node in new)
        try:
            ir.to_bytes(Module(ir.Graph(bare)))
        except Exception as error:
            raise self.failure("valid", f"left a model that cannot be written: {error}", type(error)) from error

    def check_answers(self, result: Module) -> RunError | None:
        step = promised_step(self.module)
        before, after = (_with_guessed_step(module, step) for module in (self.module, result))
        comparison = Comparison(Change(before, after, self.checker.standard))
        try:
            found = comparison.difference(self.inputs)
        except RunError as error:
            return error
        self.in_tensorflow, self.was_compiled = comparison.in_tensorflow, comparison.was_compiled
        if found:
            self.inputs = found.inputs
            kind = "Grappler" if found.is_grapplers else found.is_error
            raise self.failure("answers", f"changed what the model does: {found.text}", kind)
        return None


class _LastResult(Instrument):
    """Keeps a module that the verifier is about to reject."""

    precedes_verifier = True
    pass_: Pass | None = None
    module: Module | None = None

    def after(self, record: Record, before: Module, after: Module) -> None:
        self.pass_, self.module = record.pass_, after


def _with_guessed_step(module: Module, step: ir.Signature) -> Module:
    """For a graph with no signature, the step would otherwise be guessed anew, and perhaps differently."""
    graph = module.graph
    if STEP in graph.signatures or public_signatures(graph) or not all(name in graph for name in step.roots):
        return module
    step = attrs.evolve(step, inputs={key: value for key, value in step.inputs.items() if value.node in graph})
    return module.with_graphs({None: graph.with_same_edges(signatures={**graph.signatures, STEP: step})})


def _lost_from_interface(before: Module, after: Module) -> str | None:
    for name, old in public_signatures(before.graph).items():
        new = after.graph.signatures.get(name)
        if new is None:
            return f"the signature {name!r} is gone"
        if keys := (old.inputs.keys() ^ new.inputs.keys()) | (old.outputs.keys() - new.outputs.keys()):
            return f"the signature {name!r} has lost or gained {min(keys)!r}"
    gone = sorted(before.graph.exports.keys() - after.graph.exports.keys() - before.presumed_fetches)
    return f"the exported node {gone[0]!r} is gone" if gone else None


def _kind_of(error: PassError) -> object:
    """Where the exception came from. passman's own messages also count, since one line raises many."""
    cause = error.__cause__ or error
    place = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(cause.__traceback__)[-1:]]
    return type(cause), place, _without_names(cause.cause) if isinstance(cause, ModelError) else None


def _without_names(text: str) -> str:
    return re.sub(r"'[^']*'|\S+:[0-9]+|[0-9]+|; did you mean.*|: .*", "", text)


@functools.cache
def _load(text: str) -> Cluster:
    return registry.load_cluster(text)
