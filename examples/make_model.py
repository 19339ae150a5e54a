"""Write model.pb: a small image classifier with seeded random weights, frozen as a model is for serving.

    python examples/make_model.py [FILE]

It is built with passman's own editor, so it needs no TensorFlow. Its input is `image` and its output `logits`.
"""

import sys
from pathlib import Path

import numpy as np

from passman import ir

SAME = {"padding": "SAME", "strides": [1, 1, 1, 1]}
HALVING = {"padding": "SAME", "strides": [1, 2, 2, 1]}


def make_model() -> ir.Module:
    edit, random = ir.Module().body().edit(), np.random.default_rng(0)

    def weights(name: str, *shape: int, fan_in: int) -> ir.Node:
        return edit.constant(random.normal(0, fan_in**-0.5, shape), "float32", name=name)

    def normalized(x: ir.Node, scope: str, channels: int) -> ir.Node:
        names = ("scale", "offset", "mean", "variance")
        statistics = [edit.constant(random.uniform(0.5, 1.5, channels), "float32", name=f"{scope}/{n}") for n in names]
        return edit.add("FusedBatchNormV3", x, *statistics, is_training=False, name=f"{scope}/norm")

    def swish(x: ir.Node, scope: str) -> ir.Node:
        return edit.add("Mul", x, edit.add("Sigmoid", x, name=f"{scope}/sigmoid"), name=f"{scope}/swish")

    def convolution(x: ir.Node, scope: str, side: int, depth: int, width: int, **window: object) -> ir.Node:
        kernel = weights(f"{scope}/kernel", side, side, depth, width, fan_in=side * side * depth)
        return normalized(edit.add("Conv2D", x, kernel, name=f"{scope}/conv", **window), scope, width)

    def block(x: ir.Node, scope: str) -> ir.Node:
        wide = swish(convolution(x, f"{scope}/expand", 1, 16, 64, **SAME), f"{scope}/expand")
        kernel = weights(f"{scope}/mix/kernel", 3, 3, 64, 1, fan_in=9)
        mixed = edit.add("DepthwiseConv2dNative", wide, kernel, name=f"{scope}/mix/conv", **SAME)
        mixed = swish(normalized(mixed, f"{scope}/mix", 64), f"{scope}/mix")
        return edit.add("AddV2", x, convolution(mixed, f"{scope}/project", 1, 64, 16, **SAME), name=f"{scope}/sum")

    x = edit.add("Placeholder", dtype="float32", shape=[None, 48, 48, 3], name="image")
    x = edit.add("Relu", convolution(x, "stem", 3, 3, 16, **HALVING), name="stem/relu")
    for number in range(6):
        x = block(x, f"block{number}")
    x = edit.add("Mean", x, edit.constant([1, 2], name="head/axes"), name="head/pool")
    edit.add("MatMul", x, weights("head/kernel", 16, 10, fan_in=16), name="logits")
    return edit.finish()


if __name__ == "__main__":
    ir.write(make_model(), sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("model.pb"))
