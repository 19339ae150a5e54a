"""`mark-for-compilation` beside TensorFlow's own pass, and how it scales.

    python benchmarks/mark.py ZOO [densenet201_train] [deep_100000] [scaling] [--rounds N]

ZOO is a folder written by zoo.py, with those models and deep_1000000. Both sides get the same graph, placed on one CPU.
passman's time covers the pass and every analysis that it needs, on a module with no cached analysis, with Numba warm.
A second row starts from a verified module, whose graphs are indexed, as in `passman opt`.
passman also places and marks function bodies, which TensorFlow leaves until they are called.
Exits with 1 if a clustering is illegal or too small, or a target is missed.
"""

import gc
import resource
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import attrs
import click
import numpy as np
from timing import Ratio, interleaved, report

import passman
from passman import ir
from passman.ir import index
from passman.passes.xla import xla_clusters

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
MAX_GIGABYTES = 3


def placed(zoo: Path, name: str) -> ir.Module:
    module = passman.read(zoo / f"{name}.pb")
    on_cpu = index.Column([ir.DeviceName.parse(CPU)], np.zeros(len(module.graph), np.int32))
    return cold(module.with_graphs({None: index.relabel(module.graph, device=on_cpu)}))


def cold(module: ir.Module) -> ir.Module:
    """An equal module that has computed nothing yet, down to what its attribute sets cache."""
    shared = {id(node.attrs): node.attrs for body in module.bodies() for node in body}
    copies = {key: ir.Attrs(values, values.spelling) for key, values in shared.items()}

    def copy(graph: ir.Graph) -> ir.Graph:
        nodes = (ir.Node(n.name, n.op, n.inputs, n.controls, copies[id(n.attrs)], n.device) for n in graph)
        return attrs.evolve(graph, nodes=tuple(nodes))

    return module.with_graphs({body.name: copy(body.graph) for body in module.bodies()})


def mark(module: ir.Module, verify: bool = False) -> passman.Result:
    """The module comes in through a pass, since the manager's look at its input would warm some analyses."""

    def give(_: ir.Module) -> ir.Module:
        return module

    return passman.PassManager([give, "mark-for-compilation"], verify=verify, price=False).run(ir.Module())


def seconds(name: str, module: ir.Module, verify: bool = False) -> dict[str, float]:
    fresh = cold(module)
    gc.collect()
    return {name: mark(fresh, verify).records[-1].seconds}


def beside_tensorflow(zoo: Path, rounds: int, name: str, target: float) -> bool:
    import tf_oracle

    module = placed(zoo, name)
    graph, counts = tf_oracle.GraphDef.FromString(ir.to_bytes(module)), []

    def theirs() -> dict[str, float]:
        result = tf_oracle.mark(graph)
        counts.append(sum(map(len, tf_oracle.clusters(result.graph).values())))
        return {"theirs": result.seconds}

    marked = mark(module).module
    times = interleaved([theirs, partial(seconds, "ours", module), partial(seconds, "indexed", module, True)], rounds)
    violations = tf_oracle.violations(tf_oracle.GraphDef.FromString(ir.to_bytes(marked)))
    ours = sum(map(len, xla_clusters(marked.graph).values()))
    verified = Ratio("the same, once verified", times["theirs"], times["indexed"])
    met = report("graph", [Ratio(name, times["theirs"], times["ours"], at_least=target), verified], "TensorFlow")
    print(f"nodes clustered: {ours:,} by passman, {counts[0]:,} by TensorFlow; violations: {violations or 'none'}")
    return met and not violations and ours >= 0.98 * counts[0]


def scaling(zoo: Path, rounds: int) -> bool:
    small, large = placed(zoo, "deep_100000"), placed(zoo, "deep_1000000")
    mark(small)
    times = interleaved([partial(seconds, "small", small), partial(seconds, "large", large)], rounds)
    met = report("graph", [Ratio("deep", times["large"], times["small"], at_most=15)], "1,000,000 nodes", "100,000")
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"peak memory of this process, reading included: {gigabytes:.2f} GB (target: under {MAX_GIGABYTES})")
    return met and gigabytes < MAX_GIGABYTES


# Scaling comes first, so that its peak memory does not include TensorFlow.
PARTS: dict[str, Callable[[Path, int], bool]] = {
    "scaling": scaling,
    "densenet201_train": partial(beside_tensorflow, name="densenet201_train", target=5),
    "deep_100000": partial(beside_tensorflow, name="deep_100000", target=20),
}


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Runs of each contender.")
def main(zoo: Path, parts: tuple[str, ...], rounds: int) -> None:
    met = [run(zoo, rounds) for name, run in PARTS.items() if name in parts or not parts]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
