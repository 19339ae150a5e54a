"""A seeded round of fuzzing for every built-in pass and pipeline. The `long` profile makes it a deep one."""

import re

import pytest
import support
from hypothesis import settings

from passman import registry, testing

# What to run, and toward what, so that each fires within a few modules.
ROUNDS = {
    "batch-matmuls": ("batch-matmuls", "MatMul"),
    "best-of": ("best-of(prune,merge-duplicates,fold-constants)", ""),
    "decluster-by-cost": ("decluster-by-cost", "_XlaCluster"),
    "encapsulate": ("encapsulate{min_size=1}", "_XlaCluster"),
    "fold-batch-norm": ("fold-batch-norm", "Conv2D>FusedBatchNormV3,MatMul>Mul"),
    "fold-padding": ("fold-padding", "Pad>Conv2D"),
    "if-measured": ("if-measured(prune,merge-duplicates)", ""),
    "join-products": ("join-products", "MatMul"),
    "keep-if-cheaper": ("keep-if-cheaper(fold-constants,prune)", ""),
    "pick-device-for-xla": ("pick-device-for-xla", "_XlaCluster"),
    "raise-control-flow": ("raise-control-flow", "Enter,Switch"),
    "repeat": ("repeat(inline,merge-duplicates,prune)", ""),
    "select-implementation": ("select-implementation", "api_implements"),
    "block-wrong-fusions": ("block-wrong-fusions", "Conv2D>BiasAdd,Pad>Conv2D"),
    "sequence": ("sequence(inline,prune)", ""),
    "simplify-layers": ("simplify-layers", "Transpose>Transpose,Reshape>Reshape"),
    "simplify-loops": ("simplify-loops", "While,TensorListGetItem"),
    "split-products": ("split-products", "MatMul"),
    "unroll-loops": ("unroll-loops", "While,TensorListGetItem"),
    "version": ("version(clean-up)", ""),
}
PLUGINS = registry.plugins(registry.PASSES, registry.PIPELINES)
BUILT_IN = [name for name, owners in PLUGINS.items() if owners[0].is_from("passman")]


class Measuring(support.Counting):
    estimator = support.Counting()


class Enough(Exception):
    pass


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"cut", "grappler", "none"}))
def test_it_fires_and_keeps_its_promises(name):
    """A round goes on until the pass has changed a few modules whose answers could be compared."""

    def stop_if_enough(summary, advance):
        counts = [int(number) for number in re.findall(r"(?:changed|answers of) (\d+)", summary)]
        if advance and counts[0] - sum(counts[1:]) >= settings().max_examples // 25:
            raise Enough

    passes, ops = ROUNDS.get(name, (name, None))
    cluster = Measuring() if name == "if-measured" else None
    with pytest.raises(Enough):
        testing.fuzz(passes, ops=ops, cluster=cluster, examples=20 * settings().max_examples, progress=stop_if_enough)


def test_a_cut_model_is_valid():
    """It changes the interface, and so the answers, on purpose."""
    testing.fuzz("cut{outputs=[relu_1]}", ops="Relu", without="switches,frames", skip="interface,answers", examples=10)
