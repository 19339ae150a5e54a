"""Run modules and single ops in TensorFlow, from the same start as the interpreter.

TensorFlow has a process of its own, which stays for later calls. A crash there is only an error here.
"""

from __future__ import annotations

import importlib.util
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import attrs

from passman import ir
from passman.comparing import outcomes
from passman.comparing.programs import Program, SessionOptions, program_of
from passman.comparing.worker import START_SECONDS, Worker, WorkerError, one_line
from passman.evaluation import Array
from passman.ir import Attrs, Editor, Module, OpDef, Value, directives, sequencing
from passman.ir.steps import needed_by
from passman.ir.traits.families import VARIABLES
from passman.testing.inputs import Inputs, variable_name
from passman.testing.outcome import Outcome, Ruling, RunError, Trace, Unsupported

_PLAIN = SessionOptions(optimizers=(), threads=1)  # Grappler's faults are not the pass's
_STOCK = SessionOptions(threads=1)
# What says only that this machine cannot run a module, or not in time: a layout for GPUs, a plugin's op, an odd name.
_NOT_HERE = re.compile(
    r"NHWC|NCHW|NDHWC|NCDHW|Op type not registered|name contains invalid|DeadlineExceeded|ResourceExhausted"
)
_ORIGINAL, _RESULT = "original", "result"
_workers: dict[bool, Worker] = {}  # by whether it has only the reference kernels
_crashed: set[tuple[str, bool]] = set()  # ops, and whether an input was empty. Each crash costs a new process


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def start() -> None:
    """Wait until TensorFlow has loaded."""
    _call("is_ready")


def kernel(definition: OpDef, values: Attrs, inputs: Sequence[Array]) -> list[Array]:
    """One op's outputs. It raises as `passman.evaluation.compute` does."""
    ports, case = definition.ports(values), (definition.name, any(not x.size for x in inputs))
    if ports is None or case in _crashed:
        raise NotImplementedError
    given = {name: value for name, value in definition.with_defaults(values).items() if name in definition.attrs}
    try:
        return list(_call("kernel", definition.name, given, inputs, len(ports.outputs)))
    except WorkerError as error:
        if False not in _workers:
            _crashed.add(case)
        raise (NotImplementedError if _NOT_HERE.search(str(error)) else ValueError) from None


def traces(
    module: Module, starts: Sequence[Inputs], original: Module | None = None, *, with_grappler: bool = False
) -> list[Trace | RunError]:
    """A run from each start, whose values are made up for the `original`. What a module compiles is compiled."""
    return _traces(module, starts, original or module, _STOCK if with_grappler else _PLAIN, {})


def reference_trace(module: Module, inputs: Inputs, original: Module) -> Trace | RunError:
    """A run without oneDNN, which rewrites graphs even when Grappler is off. It takes a second process."""
    return _traces(module, [inputs], original, _PLAIN, {}, is_reference=True)[0]


def trace(module: Module, inputs: Inputs, *, keeps_values: bool = False) -> Trace:
    [found] = _traces(module, [inputs], module, _PLAIN, _fetchable(module) if keeps_values else {})
    if isinstance(found, RunError):
        raise found
    return found


def refereed(
    before: Module, after: Module, starts: Sequence[Inputs], tolerance: float | None, with_grappler: tuple[bool, bool]
) -> Ruling:
    """What `passman compare` says. The variables are those of the first start."""
    feeds = [inputs.for_step(before) for inputs in starts]
    options = tuple(_STOCK if is_on else _PLAIN for is_on in with_grappler)
    with tempfile.NamedTemporaryFile() as log:
        first, second = (_program(module, feeds[0], before, Path(log.name)) for module in (before, after))
        programs = attrs.evolve(first, key=_ORIGINAL), attrs.evolve(second, key=_RESULT)
        try:
            values, compiled = variables(before, starts[0]), compiled_calls(after)
            return cast(Ruling, _call("refereed", programs, options, feeds, values, tolerance, compiled))
        except WorkerError as error:
            if error.culprit != _RESULT or _NOT_HERE.search(str(error)[:200]):
                raise _error(str(error)) from None
            return Ruling([[outcomes.Difference(outcomes.THE_STEP, f"fails: {error}")]], [""], was_compiled=False)


def compiled_calls(module: Module) -> set[str]:
    """The names of the calls that XLA must compile, less their scopes, and less any that another node has too."""
    names = {True: set[str](), False: set[str]()}
    for body in module.bodies():
        for node in body:
            names[directives.must_compile(node)].add(node.name.rpartition("/")[2])
    return names[True] - names[False]


def stored_variables(module: Module) -> Mapping[str, Array]:
    """The values that loading the model gives its variables: from its checkpoint, or from its initializers."""
    return dict(_call("stored_variables", program_of(module, Inputs().for_step(module)), _PLAIN))


def _traces(
    module: Module,
    inputs: Sequence[Inputs],
    original: Module,
    options: SessionOptions,
    kept: Mapping[str, Value],
    is_reference: bool = False,
) -> list[Trace | RunError]:
    starts = [({**each.for_step(original)}, variables(module, each)) for each in inputs]
    for (feeds, _), each in zip(starts, inputs, strict=True):
        feeds.update({**each.for_step(module), **feeds} if ir.step(module).inputs.keys() - feeds.keys() else {})
    prints = any(node.op == "PrintV2" for body in module.bodies() for node in body)
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name) if prints else None
        program = _program(module, starts[0][0], original, log)
        outputs = {**program.outputs, **{key: str(value) for key, value in kept.items()}}
        try:
            request = attrs.evolve(program, outputs=outputs), options, starts, log, compiled_calls(module)
            found, was_compiled = _call("outcomes", *request, is_reference=is_reference)
        except WorkerError as error:
            return [_error(str(error))] * len(inputs)
    return [_trace(ran, text, start, kept, was_compiled) for (ran, text), (_, start) in zip(found, starts, strict=True)]


def _trace(
    outcome: outcomes.Outcome, printed: str, start: Mapping[str, Array], kept: Mapping[str, Value], was_compiled: bool
) -> Trace | RunError:
    if outcome.error:
        return _error(f"{outcome.error}: {one_line(outcome.cause)}")
    outputs = {key: array for key, array in outcome.outputs.items() if key not in kept}
    values: dict[tuple[str | None, Value], Array] = {(None, value): outcome.outputs[key] for key, value in kept.items()}
    ended = Outcome(outputs, {**start, **outcome.changed}, tuple(printed.splitlines()))
    return Trace(ended, start, values, was_compiled=was_compiled)


def _error(cause: str) -> RunError:
    return (Unsupported if _NOT_HERE.search(cause.partition("{{")[0][:200]) else RunError)(f"in TensorFlow: {cause}")


def _program(module: Module, feeds: Mapping[str, Array], original: Module, log: Path | None) -> Program:
    """In a bare graph, an assignment that looks like an initializer may be the step's own doing."""
    program = program_of(module.rewrite(lambda edit: _prepare(edit, log)), feeds, original)
    in_step = set(ir.index.names(module.graph, needed_by(module.graph, ir.step(module))))
    groups = (tuple(name for name in group if name not in in_step) for group in program.initializers)
    return attrs.evolve(program, initializers=tuple(filter(None, groups)))


def variables(module: Module, inputs: Inputs) -> dict[str, Array]:
    nodes = (node for node in module.graph if node.op in VARIABLES and node.attrs["dtype"].numpy is not None)
    return {variable_name(node): inputs.for_variable(node) for node in nodes}


def _worker(is_reference: bool) -> Worker:
    if is_reference not in _workers:
        environment = {"TF_ENABLE_ONEDNN_OPTS": "0"} if is_reference else {}
        _workers[is_reference] = Worker("passman.testing.host:Host", environment)
    return _workers[is_reference]


def _call(method: str, *arguments: object, is_reference: bool = False) -> Any:
    worker = _worker(is_reference)
    try:
        return worker.call(method, *arguments, timeout=START_SECONDS)
    finally:
        if not worker.stop.alive:
            del _workers[is_reference]


def _prepare(edit: Editor, log: Path | None) -> None:
    """Print to a file, and drop the marks of XLA clusters, which are only for inspection."""
    for node in edit.body:
        if directives.XLA_CLUSTER in node.attrs:
            op = "IdentityN" if node.op == "XlaOptimizationBarrier" else node.op  # only XLA has a kernel for it
            edit.update(node, op=op, attrs=node.attrs.without(directives.XLA_CLUSTER))
        if node.op == "PrintV2" and log:
            edit.update(node, attrs=node.attrs | {"output_stream": f"file://{log}"})


def _fetchable(module: Module) -> dict[str, Value]:
    body, needed = module.body(), needed_by(module.graph, ir.step(module))
    nodes = (body.graph[name] for name in ir.index.names(body.graph, needed & ~sequencing.conditional(body.graph)))
    return {
        f"value of {node.output(number)}": node.output(number)
        for node in nodes
        if node.op != "Const" and (ports := body.ports(node))
        for number, port in enumerate(ports.outputs)
        if port.dtype and port.dtype.numpy is not None
    }
