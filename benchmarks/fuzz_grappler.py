"""Fuzz TensorFlow's own optimisers, one after another, and write a test for each new kind of failure.

python benchmarks/fuzz_grappler.py FOLDER [--minutes 60]
"""

import argparse
import itertools
import random
import time
from pathlib import Path

from passman import testing

OPTIMIZERS = ["arithmetic", "constfold", "remap", "arithmetic", "dependency", "function", "loop", "shape", ""]
# The pass's source names no op, so each round favours a few of the chains that Grappler is known to rewrite.
CHAINS = """Relu>ArgMax Sigmoid>ArgMax Neg>ArgMin Sqrt>Max Exp>Sub AddV2>Log Exp>Log Softmax>Log Sqrt>RealDiv Pow
    Neg>Neg Mul>AddV2 Mul>Mul AddV2>AddV2 AddV2>Sub Sub>Square Cast>Cast Cast>Transpose Transpose>Transpose
    Reshape>Reshape Pack>StridedSlice Pack>Slice ConcatV2>ConcatV2 Less>LogicalNot Mul>Conv2D Conv2D>Mul Mul>Maximum
    Conv2D>BiasAdd>Relu MatMul>BiasAdd>Tanh MatMul>AddV2 Pad>Conv2D Conv2D>FusedBatchNormV3 Sigmoid>Mul Relu>MaxPool
    BatchMatMulV2>Mul Shape>Prod Size>Div Select SelectV2 Tile Pad StridedSlice Slice Split Sum Mean Maximum>Minimum
    RealDiv FloorDiv Mul Sub AddN Fill>Mul ZerosLike>AddV2 Squeeze ReverseV2 GatherV2 Reciprocal>Reciprocal BroadcastTo
    Transpose>MatMul Switch Enter While If StatefulPartitionedCall AssignAddVariableOp Identity NoOp""".split()  # noqa: SIM905
EXAMPLES = 60


def main(folder: Path, minutes: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    deadline, kinds, tried = time.monotonic() + 60 * minutes, set(), itertools.count()
    for seed, optimizer in enumerate(itertools.cycle(OPTIMIZERS)):
        if time.monotonic() > deadline:
            break
        try:
            testing.fuzz(
                f"grappler{{optimizers=[{optimizer}]}}",
                ops=random.Random(seed).sample(CHAINS, 4),
                without="xla,devices,implementations",
                skip="deterministic",
                examples=EXAMPLES,
                seed=seed,
                progress=lambda text, advance: advance and next(tried),
            )
        except testing.NeverFired:
            pass
        except testing.Failure as failure:
            ops = sorted({node.op for body in failure.module.bodies() for node in body if node.inputs})
            if (kind := (optimizer, *ops)) not in kinds:
                kinds.add(kind)
                failure.write_test(folder / f"test_{seed}.py")
                print(f"# Round {seed}, {optimizer or 'all'}: {' '.join(ops)}\n{failure}\n", flush=True)
    print(f"{next(tried)} modules passed in {seed} rounds, and there were {len(kinds)} kinds of failure")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    main(**vars(parser.parse_args()))
