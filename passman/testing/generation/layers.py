"""Recipes for the layers of a neural network, and for their gradients."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from passman.testing.generation.recipes import Dims, Draw, Operand, recipe

_layer = functools.partial(recipe, family="layers")
_on_images = functools.partial(_layer, ranks=(4,), sizes=(2, 3, 4, 1, 5, 4))
_on_volumes = functools.partial(_layer, ranks=(5,), sizes=(2, 3, 1, 3))


def _split(draw: Draw, x: Operand) -> tuple[Dims, int]:
    """The spatial sizes and the number of channels, in the layout that the node has."""
    return (x.shape[2:], x.shape[1]) if draw.attr("data_format").startswith("NC") else (x.shape[1:-1], x.shape[-1])


def _laid_out(draw: Draw, batch: Any, space: Sequence[Any], channels: Any) -> list[Any]:
    return [batch, channels, *space] if draw.attr("data_format").startswith("NC") else [batch, *space, channels]


def _spatial(draw: Draw, name: str, options: Sequence[int], count: int, is_square: bool = False) -> Dims:
    """Set an attribute that has an entry for each axis, and return those for the spatial axes."""
    choices = [[size] * count for size in options]
    choices += [] if is_square else [[draw.choose(options) for _ in range(count)] for _ in range(2)]
    chosen = draw.attr(name, [_laid_out(draw, 1, sizes, 1) for sizes in choices])
    return _split(draw, Operand(chosen))[0]


def _window(draw: Draw, space: Dims, kernel: Sequence[int], *, dilates: bool = False) -> list[int]:
    """Set the strides, dilations and padding, and return the spatial sizes of the result."""
    strides = _spatial(draw, "strides", (1, 2, 1, 3), len(space), is_square=draw.op.startswith("Depthwise"))
    dilations = _spatial(draw, "dilations", (1, 2, 1), len(space)) if dilates else [1] * len(space)
    added = [0] * len(space)
    if draw.attr("padding") == "EXPLICIT":  # a pool's window must meet the image
        pairs = [[draw.below(taps if "Pool" in draw.op else 3) for _ in range(2)] for taps in kernel]
        draw.attr("explicit_paddings", [[n for pair in _laid_out(draw, (0, 0), pairs, (0, 0)) for n in pair]])
        added = list(map(sum, pairs))
    spans = [
        size + more - (taps - 1) * gap for size, more, taps, gap in zip(space, added, kernel, dilations, strict=True)
    ]
    starts = space if draw.attr("padding") == "SAME" else spans
    return [draw.choose([-(-count // stride)] * (count > 0)) for count, stride in zip(starts, strides, strict=True)]


def _kernel(draw: Draw, space: Dims) -> list[int]:
    sizes = [draw.choose((1, 3, 2))] * len(space) if draw.one_in(2) else [draw.choose((2, 1, 3)) for _ in space]
    return sizes if draw.one_in(4) else list(map(min, sizes, space))


@_on_images("Conv2D DepthwiseConv2dNative")
@_on_volumes("Conv3D")
def _convolution(draw: Draw, x: Operand) -> list[Any]:
    (space, channels), filters = _split(draw, x), draw.choose((2, 1, 3))
    kernel = _kernel(draw, space)
    _window(draw, space, kernel, dilates=draw.op == "Conv2D")  # the CPU kernels of the others take no dilations
    groups = 2 if draw.op == "Conv2D" and channels % 2 == 0 and draw.one_in(6) else 1
    return [x, draw.weights((*kernel, channels // groups, filters * groups))]


@_on_images("Conv2DBackpropFilter")
def _filter_gradient(draw: Draw, x: Operand) -> list[Any]:
    (space, channels), filters = _split(draw, x), draw.size()
    kernel = _kernel(draw, space)
    gradient = _laid_out(draw, x.shape[0], _window(draw, space, kernel), filters)
    return [x, [*kernel, channels, filters], draw.data(gradient)]


@_on_images("Conv2DBackpropInput", position=2, sizes=(2, 3, 1))
def _transposed_convolution(draw: Draw, x: Operand) -> list[Any]:
    (space, filters), channels = _split(draw, x), draw.size()
    kernel, strides = _kernel(draw, (3, 3)), _spatial(draw, "strides", (1, 2), 2)
    spans = strides if draw.attr("padding", ("SAME", "VALID")) == "SAME" else kernel
    sizes = [(size - 1) * stride + span for size, stride, span in zip(space, strides, spans, strict=True)]
    return [_laid_out(draw, x.shape[0], sizes, channels), draw.weights((*kernel, channels, filters)), x]


@_on_images("MaxPool AvgPool")
@_on_volumes("MaxPool3D AvgPool3D")
def _pool(draw: Draw, x: Operand) -> list[Any]:
    space, _ = _split(draw, x)
    windows = [_kernel(draw, space), _kernel(draw, space), space]
    kernel, _ = _split(draw, Operand(draw.attr("ksize", [_laid_out(draw, 1, sizes, 1) for sizes in windows])))
    _window(draw, space, kernel)
    return [x]


@_on_images("MaxPoolGrad")
def _max_pool_gradient(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("padding", ("VALID", "SAME"))
    space, channels = _split(draw, x)
    kernel, _ = _split(draw, Operand(draw.attr("ksize", [_laid_out(draw, 1, _kernel(draw, space), 1)])))
    pooled = _laid_out(draw, x.shape[0], _window(draw, space, kernel), channels)
    return [x, draw.data(pooled), draw.data(pooled)]


@_layer("FusedBatchNormV3", ranks=(4, 4, 4, 5))
@_on_images("FusedBatchNorm FusedBatchNormV2")
def _batch_norm(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("data_format", [layout for layout in draw.options("data_format") if len(layout) == x.rank])
    draw.attr("epsilon", (0.001, 0.25, 1e-4))
    is_training, channels = draw.attr("is_training", (False, False, True)), [_split(draw, x)[1]]
    factor = draw.attr("exponential_avg_factor", (1.0, 0.25))
    statistics = [draw.weights(channels), draw.weights(channels, positive=True)]
    draw.defined_outputs = 3 if is_training else 1
    is_unread = is_training and factor == 1 and draw.one_in(2)
    return [x, draw.weights(channels), draw.weights(channels), *(([], []) if is_unread else statistics)]


@_layer("BiasAdd", ranks=(2, 4, 3, 4, 5))
def _bias(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.weights([_split(draw, x)[1]])]


@_layer("BiasAddGrad", ranks=(2, 4, 3))
@_layer("Softmax LogSoftmax", ranks=(2, 3, 1, 4))
def _unary(draw: Draw, x: Operand) -> list[Any]:
    return [x]


@_layer("SoftmaxCrossEntropyWithLogits", ranks=(2,))
def _cross_entropy(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.data(x.shape)]


@_layer("SparseSoftmaxCrossEntropyWithLogits", ranks=(2,))
def _sparse_cross_entropy(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.ids(x.shape[:1], x.shape[1])]


@_on_images("LRN")
def _response_normalization(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("depth_radius", (1, 2, 5))
    for name in ("bias", "alpha", "beta"):
        draw.attr(name, (1.0, 0.5, 0.75))
    return [x]


@_on_images("ResizeBilinear ResizeNearestNeighbor ResizeBicubic")
def _resize(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("half_pixel_centers", (False,) if draw.attr("align_corners", (False, False, True)) else (False, True))
    factor = draw.choose((2, 1, 3))
    return [x, [size * factor if draw.below(3) else draw.size() for size in x.shape[1:3]]]
