"""Run a module in TensorFlow, in this process, from the same start as the interpreter."""

from __future__ import annotations

import contextlib
import importlib.util
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from passman import ir
from passman.comparing.programs import Program, SessionOptions, program_of
from passman.evaluation import Array
from passman.ir import Editor, Module, Value, sequencing
from passman.ir.ops import VARIABLES
from passman.ir.steps import STEP, needed_by
from passman.testing.inputs import Inputs, variable_name
from passman.testing.legality import MARK
from passman.testing.outcome import Outcome, RunError, Trace

if TYPE_CHECKING:
    from passman.comparing.sessions import Session

_OPTIONS = SessionOptions(optimizers=())  # its faults are not the pass's


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def trace(module: Module, inputs: Inputs, *, keeps_values: bool = False) -> Trace:
    from passman.comparing.sessions import as_array  # it imports TensorFlow

    step, kept = ir.step(module), _fetchable(module) if keeps_values else {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "printed")
        prepared, start, assignments = _assigning(module.rewrite(lambda edit: _prepare(edit, log)), inputs)
        program = program_of(prepared, inputs.for_step(module))
        outputs = {**program.outputs, **{key: str(value) for key, value in kept.items()}}
        with _session(attrs.evolve(program, initializers=(*program.initializers, assignments), outputs=outputs)) as run:
            log.write_text("")  # what an initializer printed is not the step's doing
            fetched = {key: as_array(value) for key, value in run.step()[1].items()}
            variables = run.read_variables()
        printed = tuple(log.read_text(errors="replace").splitlines())
    outcome = Outcome({key: fetched[key] for key in step.outputs}, variables, printed)
    return Trace(outcome, start, {(None, value): fetched[key] for key, value in kept.items()})


def stored_variables(module: Module) -> Mapping[str, Array]:
    """The values that loading the model gives its variables: from its checkpoint, or from its initializers."""
    with _session(program_of(module, Inputs().for_step(module))) as session:
        return session.read_variables()


@contextlib.contextmanager
def _session(program: Program) -> Iterator[Session]:
    from passman.comparing import sessions

    try:
        with contextlib.closing(sessions.Session(program, _OPTIONS)) as session:
            yield session
    except Exception as error:
        raise RunError(f"in TensorFlow: {sessions.cause_of(error)}") from error


def _prepare(edit: Editor, log: Path) -> None:
    """Print to a file, and drop the marks of XLA clusters, which are only for inspection."""
    for node in edit.body:
        if MARK in node.attrs:
            op = "IdentityN" if node.op == "XlaOptimizationBarrier" else node.op  # only XLA has a kernel for it
            edit.update(node, op=op, attrs=node.attrs.without(MARK))
        if node.op == "PrintV2":
            edit.update(node, attrs=node.attrs | {"output_stream": f"file://{log}"})


def _assigning(module: Module, inputs: Inputs) -> tuple[Module, dict[str, Array], tuple[str, ...]]:
    """The module with nodes that give its variables their starting values, those values, and those nodes."""
    edit, start, assignments = module.body().edit(), {}, []
    for node in module.graph:
        if node.op in VARIABLES and node.attrs["dtype"].numpy is not None:
            value = start[variable_name(node)] = inputs.for_variable(node)
            op = "AssignVariableOp" if node.op == "VarHandleOp" else "Assign"
            assignments.append(edit.add(op, node, edit.constant(value, name="start"), name="set_start").name)
    signatures = {**module.graph.signatures, STEP: ir.step(module)}
    return module.with_graphs({None: attrs.evolve(edit.graph(), signatures=signatures)}), start, tuple(assignments)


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
