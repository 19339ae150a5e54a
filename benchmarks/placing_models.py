"""Models and hardware for `place-by-cost`. Weights have shapes but no values, so a model of any size is small."""

import itertools
import math
import random

import attrs
import numpy as np

from passman import ir
from passman.clusters.virtual import Hardware, VirtualCluster
from passman.partitioning import Partition

TWO_T4S = ("CPU:0", "GPU:0=t4", "GPU:1=t4")
GIGABYTE_WIDTH = 16384  # a square float32 matrix of this width takes 1.07 GB


def weights(edit: ir.Editor, name: str, rows: int, columns: int, *, constant: bool = False) -> ir.Node:
    if constant:
        value = ir.Tensor(ir.DType.FLOAT32, (rows, columns), np.float32(1 / rows).tobytes())
        return edit.constant(value, name=name)
    handle = edit.add("VarHandleOp", name=name, dtype="float32", shape=[rows, columns], shared_name=name)
    return edit.add("ReadVariableOp", handle, name=f"{name}/read", dtype="float32")


def towers(depths: list[int], width: int = 4096, batch: int = 256, *, constant: bool = False) -> ir.Module:
    """Chains of equal dense layers that share their input, and whose results are summed."""
    edit = ir.Module().body().edit()
    x, tops = edit.add("Placeholder", name="x", dtype="float32", shape=[batch, width]), []
    for tower, depth in enumerate(depths):
        h = x
        for name in (f"tower{tower}/layer{layer}" for layer in range(depth)):
            kernel = weights(edit, f"{name}/kernel", width, width, constant=constant)
            h = edit.add("Tanh", edit.add("MatMul", h, kernel, name=f"{name}/product"), name=name)
        tops.append(h)
    edit.add("AddN", *tops, name="y")
    return ir.with_step(edit.finish(), fetches=["y"])


def chain(layers: int, *, constant: bool = False) -> ir.Module:
    return towers([layers], GIGABYTE_WIDTH, 32, constant=constant)


def with_memory(devices: tuple[str, ...], limits: list[float | None]) -> VirtualCluster:
    """The CPU has two cores on any machine."""
    profiles = Hardware.of(devices).devices.items()
    sized = zip(profiles, limits, strict=True)
    return VirtualCluster(
        Hardware({name: attrs.evolve(p, memory_bytes=limit, cores=min(p.cores, 2)) for (name, p), limit in sized})
    )


def random_case(seed: int, most_groups: int = 12) -> tuple[ir.Module, VirtualCluster]:
    """Products and sums of unlike sizes, on two or three unlike devices whose memory is often tight."""
    draw, edit = random.Random(seed), ir.Module().body().edit()
    batch, width = draw.choice([8, 128, 1024]), draw.choice([512, 2048])
    values, unread = [(edit.add("Placeholder", dtype="float32", shape=[batch, width]), width)], set()
    for number in range(draw.randint(3, most_groups - 1)):
        value, width = draw.choice(values[-4:] if draw.random() < 0.6 else values)
        other = draw.choice([each for each, size in values if size == width])
        if draw.random() < 0.7:
            columns = draw.choice([512, 2048, 8192])
            kernel = weights(edit, f"w{number}", width, columns)
            made, width = edit.add("MatMul", value, kernel, _class=(f"loc:@w{number}",)), columns
        else:
            made = edit.add(draw.choice(["AddV2", "Pow"]), value, other)
        unread = (unread | {made.name}) - {each.node for each in made.inputs}
        values.append((made, width))
    module = ir.with_step(edit.finish(), fetches=sorted(unread))
    devices = draw.choice([TWO_T4S, ("CPU:0", "GPU:0=t4", "GPU:1=a100"), ("GPU:0=t4", "GPU:1=t4")])
    total = sum(VirtualCluster().run(module).peak_bytes.values())
    shares = draw.choice([(0.3, 0.6), (0.4, 0.8), (0.5, 2.0)])
    return module, with_memory(devices, [total * draw.uniform(*shares) for _ in devices])


def exhaustive(module: ir.Module, cluster: VirtualCluster) -> float:
    """The least step time of all placements that fit, or infinity. It prices every one."""
    start, best = Partition.of(module, cluster), math.inf
    for choice in itertools.product(*(np.flatnonzero(row) for row in start.space.problem.allowed)):
        cost = Partition(start.space, np.array(choice, np.int32)).cost
        best = best if cost.out_of_memory else min(best, cost.step_seconds)
    return best


def tangle(nodes: int) -> tuple[ir.Module, VirtualCluster]:
    """Layers that each add two recent results, with too many weights for one of the four GPUs."""
    draw, edit = random.Random(0), ir.Module().body().edit()
    values = [edit.add("Placeholder", dtype="float32", shape=[64, 1024])]
    for number in range(nodes // 4):
        one, other = (values[max(len(values) - 1 - int(draw.expovariate(1 / 6)), 0)] for _ in range(2))
        values.append(edit.add("MatMul", edit.add("AddV2", one, other), weights(edit, f"w{number}", 1024, 1024)))
    read = {value.node for node in edit.graph() for value in node.inputs}
    module = ir.with_step(edit.finish(), fetches=[value.name for value in values if value.name not in read])
    limit = 0.4 * (nodes // 4) * 4 * 1024**2
    return module, with_memory(("CPU:0", *(f"GPU:{n}=t4" for n in range(4))), [None, *[limit] * 4])
