"""How the default pipeline grows with each way in which a model can be large.

    python benchmarks/growth.py [PART ...]

Each kind of model is built at two sizes, one ten times the other, and timed in one process, so that start-up hides
nothing. The part `weights` takes the peak memory of `passman opt` on frozen graphs of 500 MB.
Exits with 1 if ten times the size takes more than 13 times as long, or a graph needs more than 3 times its size.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import attrs
import click
import numpy as np
from timing import Ratio, interleaved, report

import passman
from passman import ir
from passman.ir import jit

F32, I32 = ir.DType.FLOAT32, ir.DType.INT32
WIDTH, SMALL, LARGE = 64, 60, 600
Link = Callable[[ir.Editor, ir.Value, int], ir.Value]


def define(outer: ir.Editor, name: str, dtypes: list[ir.DType], make: Callable[..., list[ir.Node]]) -> str:
    edit = ir.Module().body().edit()
    results = make(edit, *(edit.insert(ir.Function.parameter(f"p{n}", dtype, n)) for n, dtype in enumerate(dtypes)))
    outer.define(ir.Function.build(name, edit.graph().nodes, [(node.output(), edit.dtype(node)) for node in results]))
    return name


def layer(edit: ir.Editor, x: ir.Value | ir.Node, number: int) -> ir.Node:
    """No two are alike, so that no pass can share its work among them."""
    return edit.add("Tanh", edit.add("AddV2", edit.add("Mul", x, edit.constant(1 + number / 1000)), x))


def loop(edit: ir.Editor, x: ir.Value, n: int) -> ir.Value:
    cond = define(edit, f"cond{n}", [I32, F32], lambda e, i, _: [e.add("Less", i, e.constant(5))])
    body = define(edit, f"body{n}", [I32, F32], lambda e, i, h: [e.add("AddV2", i, e.constant(1)), layer(e, h, n)])
    return edit.add("While", edit.constant(0), x, cond=cond, body=body).output(1)


def call(edit: ir.Editor, x: ir.Value, n: int) -> ir.Value:
    callee = define(edit, f"layer{n}", [F32], lambda e, h: [layer(e, h, n)])
    return edit.add("StatefulPartitionedCall", x, f=callee, Tout=[F32]).output()


def branch(edit: ir.Editor, x: ir.Value, n: int) -> ir.Value:
    then = define(edit, f"then{n}", [F32], lambda e, h: [layer(e, h, n)])
    otherwise = define(edit, f"else{n}", [F32], lambda e, h: [layer(e, h, -n)])
    is_positive = edit.add("Greater", edit.add("Sum", x, edit.constant([0, 1])), edit.constant(0.0))
    return edit.add("If", is_positive, x, then_branch=then, else_branch=otherwise, Tout=[F32]).output()


def xla_cluster(edit: ir.Editor, x: ir.Value, n: int) -> ir.Value:
    for number in range(8 * n, 8 * n + 8):
        x = layer(edit, x, number).output()
    return edit.add("CheckNumerics", x, message="XLA may not take this").output()


def chain(link: Link, count: int, width: int = WIDTH) -> ir.Module:
    edit = ir.Module().body().edit()
    x = edit.add("Placeholder", name="x", dtype=F32, shape=[8, width]).output()
    for number in range(count):
        x = link(edit, x, number)
    edit.add("Identity", x, name="y")
    return edit.finish()


def signatures(count: int) -> ir.Module:
    """Each has an input and a function of its own, as in an export."""
    edit, found = ir.Module().body().edit(), {}
    for n in range(count):
        x = edit.add("Placeholder", dtype=F32, shape=[8, WIDTH]).output()
        found[f"task{n}" if n else "serving_default"] = ir.Signature({"x": x}, {"y": call(edit, x, n)})
    module = edit.finish()
    return module.with_graphs({None: attrs.evolve(module.graph, signatures=found)})


MODELS: dict[str, Callable[[int], ir.Module]] = {
    "loops": partial(chain, loop),
    "functions": partial(chain, call),
    "branches": partial(chain, branch),
    "signatures": signatures,
    "clusters": partial(chain, xla_cluster),
}


def growth(name: str, rounds: int) -> Ratio:
    container = ir.Container.META_GRAPH
    files = {str(count): ir.to_bytes(MODELS[name](count), container) for count in (LARGE, SMALL)}

    def optimise(size: str) -> dict[str, float]:
        start = time.process_time()
        ir.to_bytes(passman.PassManager().run(ir.from_bytes(files[size], container)).module, container)
        return {size: time.process_time() - start}

    optimise(str(SMALL))  # loads the kernels
    seconds = interleaved([partial(optimise, size) for size in files], rounds)
    return Ratio(name, *seconds.values(), at_most=13)


def dense(edit: ir.Editor, x: ir.Value, n: int, width: int) -> ir.Value:
    """A layer whose scale the default pipeline folds into new weights."""
    draw = np.random.default_rng(n)
    kernel, scale = (edit.constant(draw.random(shape, np.float32)) for shape in ([width, width], [width]))
    return edit.add("Tanh", edit.add("Mul", edit.add("MatMul", x, kernel), scale)).output()


def weights() -> bool:
    peak = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"  # a child starts with its parent's peak, so use a new one
    ratios = []
    for layers, width in [(120, 1024), (1, 11264)]:
        with tempfile.TemporaryDirectory() as folder:
            passman.write(chain(partial(dense, width=width), layers, width), model := Path(folder, "in.pb"))
            command = [sys.executable, "-m", "passman", "opt", model, "-o", Path(folder, "out.pb")]
            kilobytes = int(subprocess.check_output([sys.executable, "-c", peak, *command]).split()[-1])
            ratios.append(1024 * kilobytes / model.stat().st_size)
            print(
                f"{model.stat().st_size / 1e6:.0f} MB in {layers} layers: {ratios[-1]:.2f} times that; the target is 3"
            )
    return max(ratios) <= 3


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*MODELS, "weights"]))
@click.option("--rounds", default=3, show_default=True)
def main(parts: tuple[str, ...], rounds: int) -> None:
    jit.PATIENCE = 0  # both sizes get compiled kernels
    parts = parts or (*MODELS, "weights")
    ratios = [growth(name, rounds) for name in parts if name in MODELS]
    is_linear = not ratios or report("CPU time", ratios, str(LARGE), str(SMALL))
    sys.exit(not (("weights" not in parts or weights()) and is_linear))


if __name__ == "__main__":
    main()
