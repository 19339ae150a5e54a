"""Build small functions, and list small graphs, for the tests of the clean-up passes."""

import attrs

from passman import ir

F32 = ir.DType.FLOAT32


def function(name, make, params=("a",), **attributes):
    """A function with the results that `make(editor, *params)` returns. A parameter is a name or (name, dtype)."""
    edit = attributes.pop("library", ir.Module()).body().edit()
    typed = [(param, F32) if isinstance(param, str) else param for param in params]
    results = make(edit, *(edit.insert(ir.Function.parameter(*param, n)) for n, param in enumerate(typed)))
    values = [edit.resolve(result) for result in (results if isinstance(results, list) else [results])]
    typed_results = [(value, edit.dtype(value)) for value in values]
    return ir.Function.build(name, edit.graph().nodes, typed_results, attrs=ir.Attrs(attributes), is_stateful=True)


def library(*functions):
    return ir.Module().with_functions(functions)


def call(edit, callee, *inputs, by_name=False, name="call", **more):
    edit.define(callee)
    if by_name:
        return edit.add(callee.name, *inputs, name=name, **more)
    results = [arg.dtype for arg in callee.definition.outputs]
    return edit.add("StatefulPartitionedCall", *inputs, name=name, f=callee.name, Tout=results, **more)


def placeholder(edit, name="x", shape=(2,), dtype=F32):
    return edit.add("Placeholder", name=name, dtype=dtype, shape=shape)


def variable(edit, name="v"):
    return edit.add("VarHandleOp", name=name, dtype=F32, shape=[2], shared_name=name)


def feeding(module, name):
    """This module, with a signature that feeds the named node."""
    signatures = {**module.graph.signatures, "fed": ir.Signature({name: ir.Value(name)})}
    return module.with_graphs({None: attrs.evolve(module.graph, signatures=signatures).exporting([name])})


def listing(graph):
    """Each node by name, as in `AddV2(x, y:1, ^z)`."""
    graph = graph.graph if isinstance(graph, ir.Module | ir.Function) else graph

    def operands(node):
        return [*(str(value).removesuffix(":0") for value in node.inputs), *(f"^{name}" for name in node.controls)]

    return {node.name: f"{node.op}({', '.join(operands(node))})" for node in graph}


def messages(result):
    return "\n".join(remark.message for remark in result.remarks())
