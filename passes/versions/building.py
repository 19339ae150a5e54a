"""Write small functions by hand."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy.typing as npt

from passman.ir import Attrs, DType, Function, Module, Node, Tensor, Value, calls
from passman.ir.editor import Operand


class FunctionBuilder:
    """Nodes get short names, and constants are shared: these functions are in every model, however small."""

    def __init__(self, params: Iterable[Node] = ()) -> None:
        self._edit, self._numbers, self._constants = Module().body().edit(), itertools.count(), dict[Tensor, Value]()
        self.params = [self._edit.insert(param).output() for param in params]

    @staticmethod
    def taking(*dtypes: DType) -> FunctionBuilder:
        return FunctionBuilder(Function.parameter(f"a{n}", dtype, n) for n, dtype in enumerate(dtypes))

    def add(self, op: str, /, *inputs: Operand, **attributes: Any) -> Value:
        return self._edit.add(op, *inputs, name=f"n{next(self._numbers)}", **attributes).output()

    def constant(self, values: npt.ArrayLike, dtype: DType | None = None) -> Value:
        tensor = Tensor.of(values, dtype)
        if tensor not in self._constants:
            self._constants[tensor] = self.add("Const", value=tensor, dtype=tensor.dtype)
        return self._constants[tensor]

    def call(self, function: Function, *inputs: Value, **attributes: Any) -> list[Value]:
        call = self.add("StatefulPartitionedCall", *inputs, f=function.name, Tout=result_dtypes(function), **attributes)
        return [Value(call.node, port) for port in range(len(function.results))]

    def switch(self, value: Value, condition: Value) -> tuple[Value, Value]:
        """The value where the condition is false, and where it is true. The other one is dead."""
        node = self.add("Switch", value, condition).node
        return Value(node, 0), Value(node, 1)

    def finish(
        self, name: str, results: Sequence[Value], targets: Iterable[Value] = (), attributes: Mapping[str, Any] = {}
    ) -> Function:
        typed = [(value, dtype) for value in results if (dtype := self._edit.dtype(value))]
        names = [value.node for value in targets]
        return Function.build(name, self._edit.graph(), typed, targets=names, attrs=Attrs(attributes), is_stateful=True)


def control_outputs(module: Module, nodes: Iterable[Node]) -> list[str]:
    """Grappler inlines a function only if it waits for all its stateful ops, variable reads aside."""

    def is_stateful(node: Node) -> bool:
        definition = module.op(node.op)  # a StatefulPartitionedCall counts, even if its function is pure
        return definition is None or definition.is_stateful or calls.has_effects(module, node)

    return [node.name for node in nodes if node.op not in ("_Arg", "ReadVariableOp") and is_stateful(node)]


def result_dtypes(function: Function) -> list[DType | None]:
    return [arg.dtype for arg in function.definition.outputs]
