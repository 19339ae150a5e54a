"""The state of one run, and the ops that touch it or that run functions."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from passman import ir
from passman.evaluation import Array, require
from passman.ir import Attrs, Body, FuncRef, Module, Node, OpDef, Shape, Value, calls
from passman.ir.module import CALL
from passman.testing.inputs import Inputs, variable_name
from passman.testing.interpreter import kernels
from passman.testing.interpreter.dataflow import Dataflow
from passman.testing.interpreter.rounding import Disturbance, Noise
from passman.testing.outcome import Outcome, RunError, Trace, Unsupported

MOST_TRIPS = 10_000
_MOST_NESTED = 50  # calls inside calls
_UPDATES = {"AssignAddVariableOp": np.add, "AssignSubVariableOp": np.subtract}
_DRAWS = {"RandomUniform": "random", "RandomStandardNormal": "standard_normal"}
_SCATTERS = {"ResourceScatterAdd": np.add, "ResourceScatterSub": np.subtract}


@attrs.frozen
class Conditions:
    """What TensorFlow leaves open about a run."""

    order: int = 0  # of effects that are ready together: 0 is the graph's, 1 the opposite, and any other is shuffled
    noise: Noise | None = None
    draws_as: Mapping[str, str] = attrs.Factory(dict)  # a random node draws by its name, or by this one
    most_trips: int = MOST_TRIPS
    keeps_values: bool = False
    may_use_tensorflow: bool = False  # for the ops, dtypes and values that have no rule in NumPy


def interpret(
    module: Module, feeds: Mapping[str, Any] = {}, *, variables: Mapping[str, Any] = {}, seed: int = 0
) -> Outcome:
    """Run a module's step in NumPy. Feeds and starting values of variables that are not given are made up."""
    ir.verify(module)
    return trace(module, Inputs.checked(module, feeds, variables, seed)).outcome


def trace(module: Module, inputs: Inputs, conditions: Conditions = Conditions()) -> Trace:
    step, machine = ir.step(module), _Machine(module, inputs, conditions)
    fed = {step.inputs[key]: array for key, array in inputs.for_step(module).items()}
    with np.errstate(all="ignore"):
        outputs = dict(zip(step.outputs, machine.run(module.body(), step, fed), strict=True))
    arrays = {key: output for key, output in outputs.items() if isinstance(output, np.ndarray)}
    outcome = Outcome(arrays, machine.variables, tuple(machine.printed))
    return Trace(outcome, machine.start, machine.values, tuple(machine.draws), machine.trips, machine.had_choice)


class _Machine:
    """A variable's handle is its name."""

    def __init__(self, module: Module, inputs: Inputs, conditions: Conditions) -> None:
        self._module, self._inputs, self._conditions = module, inputs, conditions
        self._shuffle, self._depth = np.random.default_rng(conditions.order), 0
        self._disturbance = conditions.noise and Disturbance(conditions.noise)
        self.start: dict[str, Array] = {}
        self.variables: dict[str, Array] = {}
        self.values: dict[tuple[str | None, Value], Array] = {}
        self.printed: list[str] = []
        self.draws = Counter[str]()
        self.trips, self.had_choice = 0, False

    def run(self, body: Body, signature: ir.Signature, fed: Mapping[Value, Any]) -> list[Any]:
        for value, array in fed.items():
            self._keep(body, value, array)
        return Dataflow(body, signature, fed, self).run()

    def choose(self, count: int) -> int:
        self.had_choice |= count > 1
        order = self._conditions.order
        return -order if order in (0, 1) else int(self._shuffle.integers(count))

    def count_trip(self) -> None:
        self.trips += 1
        if self.trips > self._conditions.most_trips:
            raise RunError(f"loops are still going after {self._conditions.most_trips} trips")

    def apply(self, body: Body, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        definition = self._module.op(node.op)
        if definition is None:
            raise Unsupported(f"the interpreter has no {node.op}")
        try:
            outputs = self._outputs(node, definition, inputs)
        except (ValueError, IndexError, TypeError):
            shapes = ", ".join(str(Shape(x.shape)) for x in inputs if isinstance(x, np.ndarray))
            raise RunError(f"this {node.op} has no defined answer for its inputs, of shapes {shapes}") from None
        except NotImplementedError:
            raise Unsupported(
                f"the interpreter has no {node.op}{' for such inputs' * kernels.knows(node.op)}"
            ) from None
        if self._disturbance:
            outputs = self._disturbance.approximated((body.name, node.name), outputs)
        _check_stated_shapes(node, outputs)
        for port, output in enumerate(outputs):
            self._keep(body, node.output(port), output)
        return outputs

    def _outputs(self, node: Node, definition: OpDef, inputs: Sequence[Any]) -> Sequence[Any]:
        values = definition.with_defaults(node.attrs)
        if kernels.knows(node.op) or kernels.is_plain(definition):
            may_use_tensorflow = self._conditions.may_use_tensorflow
            if self._disturbance:
                return self._disturbance.run(definition, values, inputs, may_use_tensorflow)
            return kernels.run(definition, values, inputs, may_use_tensorflow)
        if target := calls.callee(self._module, node):
            return self._call(target, inputs)
        if node.op in calls.IFS:
            return self._call(values["then_branch" if _is_true(inputs[0]) else "else_branch"], inputs[1:])
        if node.op in calls.CASES:
            branches, chosen = values["branches"], int(inputs[0])
            return self._call(branches[chosen if 0 <= chosen < len(branches) else -1], inputs[1:])
        if node.op in calls.WHILES:
            while _is_true(self._call(values["cond"], inputs)[0]):
                self.count_trip()
                inputs = self._call(values["body"], inputs)
            return inputs
        return self._effect(node, values, inputs)

    def _call(self, target: FuncRef, arguments: Sequence[Any]) -> list[Any]:
        """Only what the results and the control outputs need is run: TensorFlow promises no more."""
        function = self._module.functions.get(target.name)
        if function is None or function.definition.attrs or self._depth >= _MOST_NESTED:
            raise Unsupported(f"the interpreter cannot call {target.name!r}: it is an op, generic, or nested too deep")
        self._depth += 1
        fed = dict(zip(function.params, arguments, strict=True))
        results = self.run(self._module.body(function.name), function.graph.signatures[CALL], fed)
        self._depth -= 1
        return results

    def _effect(self, node: Node, values: Attrs, inputs: Sequence[Any]) -> list[Any]:
        match node.op:
            case "VarHandleOp":
                if (name := variable_name(node)) not in self.start:
                    self.start[name] = self.variables[name] = self._inputs.for_variable(node)
                return [name]
            case "ReadVariableOp":
                require(self.variables[inputs[0]].dtype == values["dtype"].numpy)
                return [self.variables[inputs[0]]]
            case "AssignVariableOp" | "AssignAddVariableOp" | "AssignSubVariableOp":
                (name, new), update = inputs, _UPDATES.get(node.op)
                old = self.variables[name]
                require(old.dtype == new.dtype and (old.shape == new.shape or not update))
                self.variables[name] = np.asarray(update(old, new)) if update else new
                return []
            case "ResourceApplyGradientDescent":
                name, rate, gradient = inputs
                require(not rate.ndim and gradient.shape == self.variables[name].shape)
                self.variables[name] = np.asarray(self.variables[name] - rate * gradient)
                return []
            case "ResourceGather" if not values["batch_dims"]:
                require((inputs[1] >= 0).all())
                return [np.asarray(self.variables[inputs[0]][inputs[1]])]
            case op if op in _SCATTERS:
                name, ids, updates = inputs
                table = self.variables[name] = self.variables[name].copy()
                require((ids >= 0).all() and updates.shape in ((), table[ids].shape))
                _SCATTERS[op].at(table, ids, updates)
                return []
            case "PrintV2":
                self.printed.append(inputs[0].item().decode(errors="replace"))
                return []
            case op if op in _DRAWS:
                name = self._conditions.draws_as.get(node.name, node.name)
                self.draws[name] += 1
                source = np.random.default_rng([zlib.crc32(name.encode(errors="replace")), self.draws[name]])
                return [np.asarray(getattr(source, _DRAWS[op])(inputs[0].tolist()), values["dtype"].numpy)]
            case "Placeholder":
                raise RunError("it is needed, but the step does not feed it")
        raise NotImplementedError

    def _keep(self, body: Body, value: Value, array: object) -> None:
        if self._conditions.keeps_values and isinstance(array, np.ndarray):
            self.values.setdefault((body.name, value), array)


def _is_true(x: Array) -> bool:
    return bool(x.size if x.ndim else x.item())


def _check_stated_shapes(node: Node, outputs: Sequence[Any]) -> None:
    """TensorFlow believes `_output_shapes`, and optimises by it."""
    for stated, output in zip(node.attrs.get("_output_shapes", ()), outputs, strict=False):
        if isinstance(output, np.ndarray) and not stated.is_compatible(Shape(output.shape)):
            raise RunError(f"its _output_shapes says {stated}, but it gave {Shape(output.shape)}")
