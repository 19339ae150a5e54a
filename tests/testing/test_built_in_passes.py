"""A seeded round of fuzzing for every built-in pass and pipeline. The `long` profile makes it a deep one."""

import pytest
import support
from hypothesis import settings

from passman import registry, testing

# What to run, and toward what, so that each fires within a few modules.
ROUNDS = {
    "batch-matmuls": ("batch-matmuls{min_count=2}", "MatMul"),
    "best-of": ("best-of(prune,merge-duplicates,fold-constants)", ""),
    "decluster-by-cost": ("decluster-by-cost", "_XlaCluster"),
    "default": ("default{best-of.margin=-1}", "api_implements"),
    "encapsulate": ("encapsulate{min_size=1}", "_XlaCluster"),
    "fold-batch-norm": ("fold-batch-norm", "Conv2D>FusedBatchNormV3,MatMul>Mul"),
    "fold-padding": ("fold-padding", "Pad>Conv2D"),
    "if-measured": ("if-measured(prune,merge-duplicates)", ""),
    "keep-if-cheaper": ("keep-if-cheaper(fold-constants,prune)", ""),
    "pick-device-for-xla": ("pick-device-for-xla", "_XlaCluster"),
    "raise-control-flow": ("raise-control-flow", "Enter,Switch"),
    "repeat": ("repeat(inline,merge-duplicates,prune)", ""),
    "select-by-cost": ("mark-for-compilation{min_size=1},select-by-cost{margin=-1000}", "DepthwiseConv2dNative,Sin"),
    "select-implementation": ("select-implementation", "api_implements"),
    "sequence": ("sequence(inline,prune)", ""),
    "simplify-layers": ("simplify-layers", "Transpose>Transpose,Reshape>Reshape"),
    "simplify-loops": ("simplify-loops", "While,TensorListGetItem"),
    "unroll-loops": ("unroll-loops", "While,TensorListGetItem"),
}
PLUGINS = registry.plugins(registry.PASSES, registry.PIPELINES)
BUILT_IN = [
    name
    for name, owners in PLUGINS.items()
    if owners[0].package == "passman" and name not in ("cut", "join-products", "none")
]


class Measuring(support.Counting):
    estimator = support.Counting()


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_fires_and_keeps_its_promises(name):
    passes, ops = ROUNDS.get(name, (name, None))
    is_slow = name in registry.plugins(registry.PIPELINES) or name in (
        "best-of",
        "keep-if-cheaper",
        "repeat",
        "sequence",
    )
    options = {"cluster": Measuring()} if name == "if-measured" else {}
    summary = testing.fuzz(passes, ops=ops, **options, examples=settings().max_examples // (10 if is_slow else 2))
    assert summary.not_compared < summary.changed


def test_a_cut_model_is_valid():
    """It changes the interface, and so the answers, on purpose."""
    testing.fuzz("cut{outputs=[relu_1]}", ops="Relu", without="switches,frames", skip="interface,answers", examples=25)
