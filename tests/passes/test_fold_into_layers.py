"""`fold-batch-norm` and `fold-padding`."""

import numpy as np
import pytest
from sketches import feeding, listing, messages, placeholder
from support import build, run
from tensorflow_runs import run_step


def numbers(e, *shape):
    generator = np.random.default_rng(len(e.graph()))
    return e.constant(generator.uniform(0.5, 2, shape).astype(np.float32))


def layer(e, op="Conv2D", x=None, window=3, stride=1, padding="VALID", **more):
    """A layer with six output channels."""
    if op.startswith("MatMul"):
        flip = op.endswith("T")
        weights = numbers(e, *((6, 3) if flip else (3, 6)))
        return e.add("MatMul", placeholder(e, shape=[6, 3]), weights, transpose_b=flip, name="layer")
    weights = e.add("Identity", numbers(e, window, window, 3, 6 if op == "Conv2D" else 2))
    x = x or placeholder(e, shape=[2, 8, 8, 3])
    return e.add(op, x, weights, strides=[1, stride, stride, 1], padding=padding, name="layer", **more)


def norm(e, x, op="FusedBatchNormV3", is_training=False):
    return e.add(op, x, *(numbers(e, 6) for _ in range(4)), is_training=is_training, epsilon=0.1, name="norm")


def arithmetic(e, x):
    x = e.add("Mul", numbers(e, 1, 6), e.add("BiasAdd", x, numbers(e, 6)))
    x = e.add("Sub", numbers(e), e.add("Sub", x, numbers(e, 6)))
    return e.add("AddV2", e.add("RealDiv", x, numbers(e, 6)), numbers(e, 1))


def assert_same_answers(before, after):
    for ours, theirs in zip(run_step(after).values(), run_step(before).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda e: norm(e, layer(e), "FusedBatchNorm"),
        lambda e: norm(e, arithmetic(e, layer(e)), "FusedBatchNormV2"),
        lambda e: arithmetic(e, norm(e, layer(e, "DepthwiseConv2dNative"))),
        lambda e: arithmetic(e, layer(e, "MatMul")),
        lambda e: arithmetic(e, layer(e, "MatMulT")),
    ],
)
def test_only_the_layer_and_a_bias_remain(make):
    module = build(lambda e: e.add("Tanh", e.add("Mul", make(e), e.constant(0.01))))
    folded = run("fold-batch-norm", module).module
    assert set(listing(folded).values()) == {
        "Placeholder()",
        "Const()",
        f"{module.graph['layer'].op}(x, layer/weights)",
        "BiasAdd(layer__opt, layer/bias)",
        f"Tanh({module.graph['Tanh'].inputs[0].node})",
    }
    assert run("fold-batch-norm", folded).module is folded
    assert_same_answers(module, folded)


@pytest.mark.parametrize(
    "make",
    [
        lambda e: e.add("Relu", norm(e, layer(e), is_training=True)),
        lambda e: e.add("Relu", norm(e, layer(e)).output(1)),
        lambda e: norm(e, layer(e)),
        lambda e: [x := layer(e), e.add("Relu", norm(e, x))],
        lambda e: e.add("Mul", layer(e), numbers(e, 6, 1)),
        lambda e: e.add("Mul", layer(e), numbers(e, 1, 1, 1, 1, 6)),
        lambda e: e.add("Mul", layer(e), numbers(e, 6), device="/gpu:0"),
        lambda e: e.add("RealDiv", numbers(e, 6), layer(e)),
        lambda e: e.add("RealDiv", layer(e), e.constant(0.0)),
        lambda e: [e.add("Mul", layer(e), numbers(e, 6)), e.node("Const")],
    ],
)
def test_arithmetic_that_stays(make):
    module = build(make)
    assert run("fold-batch-norm", module).module is module


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda e: layer(e, x=placeholder(e, shape=[2, 8, 8, 6])), "grouped"),
        (lambda e: layer(e, x=placeholder(e, shape=[2, 8, 8, None])), "grouped"),
        (lambda e: layer(e, x=placeholder(e, shape=[2, 6, 8, 3]), data_format="NCHW"), "grouped"),
        (
            lambda e: layer(e, "DepthwiseConv2dNative", padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 2, 0, 0]),
            "explicit padding",
        ),
        (lambda e: e.add("MatMul", placeholder(e, shape=[2, 0]), numbers(e, 0, 6)), "empty"),
    ],
)
def test_a_layer_that_fails_when_fused_gets_no_bias(make, why):
    module = build(lambda e: e.add("Relu", e.add("Mul", make(e), e.constant(2.0))))
    result = run("fold-batch-norm", module)
    assert result.module is module
    assert why in messages(result)


def test_fed_weights_stay():
    module = feeding(build(lambda e: arithmetic(e, layer(e))), "Identity")
    assert run("fold-batch-norm", module).module is module


def padded(e, height, width, fill=None, channels=(0, 0), size=8):
    x, widths = placeholder(e, shape=[2, size, size, 3 - sum(channels)]), e.constant([(0, 0), height, width, channels])
    return e.add("Pad", x, widths) if fill is None else e.add("PadV2", x, widths, e.constant(fill))


@pytest.mark.parametrize(
    ("op", "height", "width", "stride", "padding"),
    [
        ("Conv2D", (1, 1), (1, 1), 1, "SAME"),
        ("DepthwiseConv2dNative", (0, 1), (0, 1), 2, "SAME"),
        ("Conv2D", (1, 1), (1, 1), 2, "EXPLICIT"),
        ("Conv2D", (2, 0), (1, 2), 1, "EXPLICIT"),
    ],
)
def test_padding_folds_into_forms_that_kernels_and_xla_run(op, height, width, stride, padding):
    def make(e):
        x = layer(e, op, padded(e, height, width, fill=0.0 if stride == 2 else None), stride=stride)
        return e.add("Relu", e.add("BiasAdd", x, numbers(e, 6)))

    module = build(make)
    folded = run("fold-padding", module).module
    assert (folded.graph["layer"].inputs[0].node, folded.graph["layer"].attrs["padding"]) == ("x", padding)
    assert_same_answers(module, folded)

    compiled = run("mark-for-compilation{min_size=1},encapsulate", folded).module
    assert "layer" not in compiled.graph
    assert_same_answers(module, compiled)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda e: layer(e, x=padded(e, (1, 1), (1, 1), fill=1.0)), "zeros"),
        (lambda e: layer(e, x=padded(e, (1, 1), (1, 1), channels=(0, 1))), "height and width"),
        (lambda e: layer(e, x=padded(e, (1, 1), (1, 1)), padding="SAME"), "pads already"),
        (lambda e: layer(e, x=padded(e, (1, 1), (1, 1)), window=1), "as wide as the filter"),
        (lambda e: layer(e, x=padded(e, (1, 1), (1, 1)), dilations=[1, 2, 2, 1]), "undilated"),
        (lambda e: layer(e, "DepthwiseConv2dNative", padded(e, (1, 1), (1, 1)), stride=2), "TensorFlow aborts"),
    ],
)
def test_padding_that_stays(make, why):
    module = build(make)
    result = run("fold-padding", module)
    assert result.module is module
    assert why in messages(result)


def test_an_unknown_size_is_padded_explicitly():
    module = build(lambda e: layer(e, x=padded(e, (0, 1), (0, 1), size=None), stride=2))
    assert run("fold-padding", module).module.graph["layer"].attrs["explicit_paddings"] == (0, 0, 0, 1, 0, 1, 0, 0)


@pytest.mark.parametrize(
    ("op", "after", "rectifier", "is_folded"),
    [
        ("Conv2D", norm, "Relu6", True),
        ("DepthwiseConv2dNative", norm, "Relu6", False),
        ("MatMul", arithmetic, "Relu", False),
    ],
)
def test_a_nan_goes_as_far_as_it_did(op, after, rectifier, is_folded):
    module = build(lambda e: e.add("Neg", e.add(rectifier, after(e, layer(e, op)))))
    folded = run("fold-batch-norm", module).module
    x = np.full(module.graph["x"].attrs["shape"].dims, np.nan, np.float32)
    assert (folded is not module) == is_folded
    np.testing.assert_array_equal(*(list(run_step(each, {"x:0": x}).values()) for each in (folded, module)))
