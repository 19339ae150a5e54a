"""Shape inference beside TensorFlow's: how much of what it knows passman knows too, and how fast.

    python benchmarks/inference.py coverage MODEL...
    python benchmarks/inference.py speed MODEL...

Coverage is of the top graph, and both sides work without the file's `_output_shapes`, which hold the answers.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import attrs
import tensorflow as tf
import timing

from passman import ir
from passman.ir import index
from passman.ir.inference import infer, table


class Coverage(NamedTuple):
    theirs: int  # tensors whose shape TensorFlow knows in full
    both: int
    only_ours: int
    missed: Counter[str]  # by op
    contradictions: list[str]


def without_annotations(module: ir.Module) -> ir.Module:
    alike = index.by_attrs(module.graph)
    bare = index.Column([node.attrs.without("_output_shapes") for node in alike.values], alike.ids)
    return module.with_graphs({None: index.relabel(module.graph, attrs=bare)})


def imported(graph_def: tf.compat.v1.GraphDef) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def coverage(module: ir.Module) -> Coverage:
    """Raises what TensorFlow raises if it cannot import the graph."""
    bare = without_annotations(module)
    graph, inference = imported(tf.compat.v1.GraphDef.FromString(ir.to_bytes(bare))), infer(bare.body())
    known, missed, contradictions = Counter(), Counter(), []
    for tensor in (tensor for op in graph.get_operations() for tensor in op.outputs):
        value = ir.Value.parse(tensor.name)
        ours, theirs = inference.type(value), ir.Shape(None if tensor.shape.rank is None else tensor.shape.as_list())
        recorded = (module.graph[value].attrs.get("_output_shapes") or ())[value.port :][:1]
        if (
            not all(map(ours.shape.is_compatible, (theirs, *recorded)))
            or str(ours.dtype) != tensor.dtype.base_dtype.name
        ):
            contradictions.append(f"{tensor.op.type} {value}: {ours}, not {theirs} {recorded}")
        known[theirs.static is not None, ours.shape.static is not None] += 1
        if theirs.static is not None and ours.shape.static is None:
            missed[tensor.op.type] += 1
    return Coverage(
        known[True, True] + known[True, False], known[True, True], known[False, True], missed, contradictions
    )


def report_coverage(paths: list[Path]) -> bool:
    results = []
    for path in paths:
        try:
            results.append(result := coverage(ir.read(path)))
        except (tf.errors.OpError, ValueError, TypeError) as error:
            print(f"{path.name}: TensorFlow cannot import it: {str(error)[:60]}")
            continue
        print(f"{path.name}: {result.both} of {result.theirs}, and {result.only_ours} more", dict(result.missed) or "")
        for line in result.contradictions[:5]:
            print(f"  contradiction: {line}")
    theirs, both, more = (sum(result[field] for result in results) for field in range(3))
    print(f"all {len(results)}: {both} of {theirs} ({both / theirs:.2%}), and {more} more")
    return not any(result.contradictions for result in results)


def speed(path: Path) -> list[timing.Ratio]:
    """TensorFlow has no inference apart from import, so that is the peer."""
    module = ir.read(path)
    graph_def = tf.compat.v1.GraphDef.FromString(ir.to_bytes(module))

    def edited() -> ir.Module:
        """A new top graph with its edges indexed, as the verifier leaves it after a pass."""
        graph = attrs.evolve(module.graph)
        index.order(graph), index.by_signature(graph)
        return module.with_graphs({None: graph})

    def ours() -> dict[str, float]:
        first, second = edited().body(), edited().body()
        table.memo.clear()
        return {"first": timing.timed(lambda: infer(first))[0], "again": timing.timed(lambda: infer(second))[0]}

    def theirs() -> dict[str, float]:
        return {"import": timing.timed(lambda: imported(graph_def))[0]}

    seconds = timing.interleaved([ours, theirs], rounds=3)
    return [
        timing.Ratio(f"{path.stem}, {len(module.graph):,} nodes, {when}", seconds["import"], seconds[when], at_least)
        for when, at_least in [("first", 3), ("again", 20)]
    ]


def report_speed(paths: list[Path]) -> bool:
    return timing.report("Inference", [ratio for path in paths for ratio in speed(path)], "import_graph_def")


if __name__ == "__main__":
    sys.exit(not {"coverage": report_coverage, "speed": report_speed}[sys.argv[1]](list(map(Path, sys.argv[2:]))))
