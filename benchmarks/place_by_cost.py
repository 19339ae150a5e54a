"""The figures of `place-by-cost`. Step times and memory are simulated; the pass's own times are CPU seconds.

    python benchmarks/place_by_cost.py [fit] [towers] [exhaustive] [scaling]

Exits with 1 if a target is missed. benchmarks/two_workers.py checks a placement against real processes.
"""

import itertools
import math
import sys
import time
from collections.abc import Callable

import click
import placing_models as models
from timing import Ratio, report

import passman
from passman import ir
from passman.clusters.virtual import VirtualCluster
from passman.ir import jit
from passman.wording import duration, short_device, size


def place(module: ir.Module, cluster: VirtualCluster) -> tuple[float, passman.Result | passman.PassError]:
    start = time.process_time()
    try:
        result = passman.PassManager("place-by-cost", cluster).run(module)
    except passman.PassError as error:
        return time.process_time() - start, error
    return time.process_time() - start, result


def fit(_: int) -> bool:
    is_met = True
    for constant in (False, True):
        seconds, result = place(models.chain(22, constant=constant), VirtualCluster(models.TWO_T4S))
        peaks = ", ".join(f"{size(n)} on {short_device(name)}" for name, n in result.cost_after.peak_bytes.items())
        print(f"22 {'constants' if constant else 'variables'} of 1 GB, in {seconds:.1f} s: {peaks}")
        is_met &= bool(result.cost_before.out_of_memory) and not result.cost_after.out_of_memory
    seconds, result = place(models.chain(44), models.with_memory(models.TWO_T4S, [8e9, 16e9, 16e9]))
    print(f"44 of them, with 8 GB on the CPU, in {seconds:.1f} s: {result}")
    return is_met and isinstance(result, passman.PassError) and seconds < 10


def towers(_: int) -> bool:
    import tf_oracle

    cluster = VirtualCluster(models.TWO_T4S)
    result = place(models.towers([12, 3, 4, 5]), cluster)[1]
    graph = tf_oracle.GraphDef.FromString(ir.to_bytes(result.module))
    placed = tf_oracle.place(graph, list(map(str, cluster.device_names)), soft=False).graph
    is_unchanged = {n.name: n.device for n in placed.node} == {n.name: n.device for n in graph.node}
    times = " -> ".join(duration(cost.step_seconds) for cost in (result.cost_before, result.cost_after))
    print(f"towers: {times}, {result.speed_up:.2f} times as fast; TensorFlow's placer keeps it: {is_unchanged}")
    return is_unchanged and result.speed_up >= 1.75


def exhaustive(cases: int) -> bool:
    ratios, unfit, wrong = [], 0, []
    for seed in range(cases):
        module, cluster = models.random_case(seed)
        best, result = models.exhaustive(module, cluster), place(module, cluster)[1]
        if isinstance(result, passman.PassError) != (best == math.inf):
            wrong.append(seed)
        elif best == math.inf:
            unfit += 1
        else:
            ratios.append(result.cost_after.step_seconds / best)
    print(f"{cases} random graphs: nothing fits for {unfit}; wrong about fitting on {wrong or 'none'};", end=" ")
    print(f"at worst {max(ratios):.3f} times the best step")
    return not wrong and max(ratios) <= 1.05


def scaling(_: int) -> bool:
    seconds = {nodes: place(*models.tangle(nodes))[0] for nodes in (100, 1_000, 10_000, 100_000)}
    pairs = itertools.pairwise(seconds)
    ratios = [Ratio(f"{a:,} to {b:,} nodes", seconds[b], seconds[a], at_most=15) for a, b in pairs]
    return report("place-by-cost", ratios, "larger", "smaller")


PARTS: dict[str, Callable[[int], bool]] = {part.__name__: part for part in (fit, towers, exhaustive, scaling)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--cases", default=100, show_default=True, help="How many random graphs to search exhaustively.")
def main(parts: tuple[str, ...], cases: int) -> None:
    jit.PATIENCE = 0  # every size gets compiled kernels
    place(models.towers([2, 2]), VirtualCluster(models.TWO_T4S))  # loads the kernels
    sys.exit(not all([PARTS[name](cases) for name in parts or PARTS]))  # noqa: C419 (every part runs)


if __name__ == "__main__":
    main()
