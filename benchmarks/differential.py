"""Optimise generated programs with the default pipeline, and judge each result as `passman compare` does.

python benchmarks/differential.py FOLDER [--programs 2000] [--first 0] [--pipeline default]

The programs are tiny, so the pipeline is told of a CPU on which compiling always pays. A program counts only if a trace
shows its compiled code running. Each failure is shrunk, and written to the folder as a test.
"""

import argparse
import itertools
import random
import sys
from collections import Counter
from pathlib import Path

import attrs

from passman.clusters.virtual import VirtualCluster
from passman.ir import versions
from passman.passes.xla.strict.tested import typings
from passman.registry import load_cluster
from passman.testing import Failure, steerable_ops
from passman.testing.checks import SLOW_CPU, Checker
from passman.testing.generation.choices import Hints
from passman.testing.generation.strategy import Menu
from passman.testing.leeway import Standard
from passman.testing.reduction import shrink

# On the slow CPU, `select-by-cost` rewrites what it can. On this one, XLA gets those ops as they are.
EVEN = """format_version = 1
devices = [{ name = "CPU:0", profile = "even" }]

[profiles.even]
kernels.default = { bytes_per_second = 1e9, fixed_seconds = 1e-3 }
kernels.view = {}
kernels.control = { bytes_per_second = 1e10 }
xla.default = { bytes_per_second = 1e10 }
"""
ROUNDING = ["Mul>AddV2", "Mul>Sub", "RealDiv>Sub", "AddV2>AddV2", "Mul>Mul", "Mean>Sub", "MatMul>BiasAdd", "Exp", "Sum"]
AMPLIFIERS = """Sqrt Rsqrt Log Pow RealDiv Reciprocal Floor Round Ceil Cast Less Equal Sign ArgMax TopKV2 Sub Sin Tan
    Acos Softmax Exp""".split()  # noqa: SIM905
SELDOM_COMPILED = ["narrow", "empty", "dynamic", "random", "switches", "frames", "implementations", "variables", "fed"]
STRICT = Standard(is_strict=True)
NUMBERS = (0.1, 0.3, 0.5, 1 / 255, 255, 1e-9, 1e-3, 2.2, 1000.1)  # products with most of them are not exact


# What the default pipeline does when it compiles. It needs no biased cluster, so a test can name it, and it is quicker.
COMPILING = "clean-up, raise-control-flow, simplify-loops, clean-up, compile"


class Biased(VirtualCluster):
    """It prefers any model with a compiled variant, however little of that is compiled."""

    def run(self, module):
        cost = super().run(module)
        is_compiled = any(v.needs_xla for each in versions.versions(module).values() for v in each.variants)
        return attrs.evolve(cost, step_seconds=cost.step_seconds / 1000) if is_compiled else cost


def simplified(failure, cluster, seconds):
    try:
        Checker.of(COMPILING, "deterministic", cluster, STRICT).examine(failure.module, failure.inputs)
    except Failure as again:
        failure = again
    return shrink(attrs.evolve(failure, cluster=cluster), seconds)


def program(seed):
    """Ops that XLA may get, and sums and products that feed an op which can amplify their rounding."""
    source = random.Random(seed)
    ops = source.sample(sorted(filter(typings, steerable_ops())), 6)
    ops += (f"{source.choice(ROUNDING)}>{source.choice(AMPLIFIERS)}" for _ in range(source.randrange(3)))
    left_out = [name for name in SELDOM_COMPILED if source.random() < 0.85]
    menu = Menu.of(ops, ["xla", "prints", *left_out], ["CPU:0"], 12)
    return attrs.evolve(menu, hints=Hints(numbers=NUMBERS)).sample(source, fewest_steps=6)


def main(folder, programs, first, pipeline, shrink_seconds):
    folder.mkdir(parents=True, exist_ok=True)
    (even := folder.resolve() / "even.toml").write_text(EVEN)
    clusters = [SLOW_CPU, str(even)]
    checkers = [Checker.of(pipeline, "deterministic", Biased(load_cluster(c).hardware), STRICT) for c in clusters]
    tally = Counter()
    for seed in itertools.count(first):
        if tally["compiled"] + tally["failed"] >= programs:
            break
        try:
            verdict = checkers[seed % 2].examine(*program(seed))
        except Failure as failure:
            is_grapplers = failure.kind == ("answers", "Grappler")
            tally["Grappler changes the original" if is_grapplers else "failed"] += 1
            failure = simplified(failure, clusters[seed % 2], shrink_seconds / (4 if is_grapplers else 1))
            failure.write_test(folder / f"test_{seed}.py")
            print(f"# Program {seed}, {failure.nodes} nodes: {failure.cause}", flush=True)
        else:
            outcome = "compiled" if verdict.was_compiled else "changed" if verdict.has_changed else "left alone"
            tally["not compared" if verdict.doubt else outcome] += 1
        if tally.total() % 50 == 0:
            print(f"{tally.total()} so far: {dict(tally)}", flush=True)
    print(f"{tally.total()} programs: {dict(tally)}")
    return not tally["failed"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--programs", type=int, default=2000, help="how many must have run compiled")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--pipeline", default="default")
    parser.add_argument("--shrink-seconds", type=float, default=60)
    sys.exit(not main(**vars(parser.parse_args())))
