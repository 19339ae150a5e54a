"""Convolutions, pooling, normalisation, losses and recurrent cells, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from passman.ir.inference.fact import Dim, Dims, Fact, Unknown
from passman.ir.inference.rules.dimensions import (
    agreed,
    broadcast,
    common,
    described,
    entries,
    product,
    quotient,
    replaced,
    unknown,
)
from passman.ir.inference.table import Op, Result, rule
from passman.ir.types import Shape


def _channel_axis(op: Op) -> int:
    layout = op.attrs.get("data_format", "NHWC")
    if layout.endswith("VECT_C"):
        raise Unknown
    return 1 if layout.startswith(("NC", "CHANNELS_FIRST")) else -1


def _spatial_axes(op: Op, rank: int) -> range:
    return range(2, rank) if _channel_axis(op) == 1 else range(1, rank - 1)


def _windows(size: Dim, window: Dim, stride: Dim, dilation: int, padding: int | None) -> Dim:
    """How many windows fit along one axis. A padding of None is SAME."""
    if size is None or stride is None:
        return None
    if padding is None:
        return -(-size // stride)
    return None if window is None else (size + padding - (window - 1) * dilation - 1) // stride + 1


def slide(op: Op, dims: Dims, window: Dims, strides: Sequence[Dim], dilations: Sequence[int] = ()) -> Dims:
    """An image's dimensions after a window has moved over it. `window` has the spatial axes, the others all axes."""
    result = list(dims)
    for axis, extent in zip(_spatial_axes(op, len(dims)), window, strict=True):
        margins = op["explicit_paddings"][2 * axis : 2 * axis + 2] if op["padding"] == "EXPLICIT" else ()
        padding = None if op["padding"] == "SAME" else sum(margins)
        result[axis] = _windows(dims[axis], extent, strides[axis], dilations[axis] if dilations else 1, padding)
    return tuple(result)


@rule("Conv2D Conv3D DepthwiseConv2dNative _FusedConv2D _FusedDepthwiseConv2dNative")
def _convolution(op: Op, x: Fact, filters: Fact, *fused: Fact) -> Result:
    rank = 5 if op.name == "Conv3D" else 4
    *window, depth, count = filters.ranked(rank)
    dims = slide(op, x.ranked(rank), tuple(window), op["strides"], op["dilations"])
    if "Depthwise" in op.name:
        count = product(agreed(depth, dims[_channel_axis(op)]), count)
    return replaced(dims, _channel_axis(op), count)


@rule("Conv")
def _any_convolution(op: Op, x: Fact, filters: Fact) -> Result:
    if op["batch_dims"] != 1:
        raise Unknown
    dims = slide(op, x.ranked(len(filters.dims)), filters.dims[:-2], op["strides"], op["dilations"])
    return replaced(dims, _channel_axis(op), filters.dims[-1])


@rule("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _convolution_input_gradient(op: Op, sizes: Fact, filters: Fact, gradient: Fact) -> Result:
    rank = 5 if "3D" in op.name else 4
    batch = gradient.ranked(rank)[0]
    if sizes.shape.size == 2:  # height and width alone
        depth = filters.ranked(rank)[-2]
        return (batch, depth, *sizes.entries) if _channel_axis(op) == 1 else (batch, *sizes.entries, depth)
    dims = entries(sizes, rank)
    return (agreed(dims[0], batch), *dims[1:])


@rule("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def _convolution_filter_gradient(op: Op, x: Fact, sizes: Fact, gradient: Fact) -> Result:
    return entries(sizes, 5 if "3D" in op.name else 4)


@rule("Conv2DBackpropInputV2 Conv3DBackpropInput Dilation2DBackpropInput")
def _like_image(op: Op, x: Fact, filters: Fact, gradient: Fact) -> Result:
    return x.shape


@rule("Conv2DBackpropFilterV2 Conv3DBackpropFilter Dilation2DBackpropFilter")
def _like_filters(op: Op, x: Fact, filters: Fact, gradient: Fact) -> Result:
    return filters.shape


@rule("Dilation2D")
def _dilation(op: Op, x: Fact, filters: Fact) -> Result:
    *window, depth = filters.ranked(3)
    dims = slide(op, x.ranked(4), tuple(window), op["strides"], op["rates"])
    return (*dims[:3], agreed(dims[3], depth))


@rule("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolV2 MaxPoolWithArgmax")
def _pool(op: Op, x: Fact, *given: Fact) -> Result:
    rank, channel = 5 if "3D" in op.name else 4, _channel_axis(op)
    window, strides = [entries(vector, rank) for vector in given] or (op["ksize"], op["strides"])
    dims = slide(op, x.ranked(rank), tuple(window[axis] for axis in _spatial_axes(op, rank)), strides)
    return [replaced(dims, channel, quotient(dims[channel], window[channel]))] * op.outputs


@rule("MaxPoolGrad MaxPool3DGrad MaxPoolGradV2 MaxPoolGradWithArgmax LRN LRNGrad")
def _pool_gradient(op: Op, x: Fact, *others: Fact) -> Result:
    return x.ranked(5 if "3D" in op.name else 4)


@rule("MaxPoolGradGrad MaxPool3DGradGrad MaxPoolGradGradV2")
def _pool_second_gradient(op: Op, x: Fact, pooled: Fact, *others: Fact) -> Result:
    return pooled.shape


@rule("AvgPoolGrad AvgPool3DGrad")
def _average_gradient(op: Op, sizes: Fact, gradient: Fact) -> Result:
    return entries(sizes, 5 if "3D" in op.name else 4)


@rule("ExtractImagePatches ExtractVolumePatches")
def _patches(op: Op, x: Fact) -> Result:
    window = op["ksizes"][1:-1]
    dims = slide(op, x.ranked(len(window) + 2), window, op["strides"], op.attrs.get("rates", ()))
    return (*dims[:-1], product(dims[-1], *window))


@rule("BiasAdd BiasAddV1")
def _bias_add(op: Op, x: Fact, bias: Fact) -> Result:
    axis = _channel_axis(op)
    return replaced(x.dims, axis, agreed(x.dims[axis], bias.ranked(1)[0]))


@rule("BiasAddGrad")
def _bias_gradient(op: Op, gradient: Fact) -> Result:
    return (gradient.dims[_channel_axis(op)] if gradient.shape.dims else None,)


def _normalised(op: Op, shape: Shape, vectors: Sequence[Fact]) -> tuple[Dims, Dim]:
    dims, axis = shape.dims or unknown(len(op["data_format"])), _channel_axis(op)
    channels = agreed(dims[axis], *(vector.ranked(1)[0] for vector in vectors))
    return replaced(dims, axis, channels), channels


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx")
def _batch_norm(op: Op, x: Fact, scale: Fact, offset: Fact, *others: Fact) -> Result:
    dims, channels = _normalised(op, x.shape, [scale, offset])
    return [dims, *[(channels,)] * 4]


@rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _batch_norm_gradient(op: Op, gradient: Fact, x: Fact, scale: Fact, *others: Fact) -> Result:
    dims, channels = _normalised(op, common([gradient.shape, x.shape]), [scale])
    return [dims, (channels,), (channels,), None, None]  # the last two are scalars with oneDNN, and else empty


@rule("BatchNormWithGlobalNormalization")
def _global_batch_norm(op: Op, x: Fact, *others: Fact) -> Result:
    return x.ranked(4)


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(op: Op, logits: Fact, labels: Fact) -> Result:
    dims = broadcast(*(x.shape.dims or unknown(2) for x in (logits, labels)))
    return [dims[:1], dims]


@rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(op: Op, logits: Fact, labels: Fact) -> Result:
    batch = agreed(logits.ranked(2)[0], labels.ranked(1)[0])
    return [(batch,), (batch, logits.ranked(2)[1])]


@rule("CTCLoss CTCLossV2")
def _ctc_loss(op: Op, x: Fact, indices: Fact, labels: Fact, lengths: Fact) -> Result:
    batch = agreed(x.ranked(3)[1], lengths.shape.size)
    return [(batch,), replaced(x.ranked(3), 1, batch)]


@rule("CTCGreedyDecoder")
def _ctc_decoder(op: Op, x: Fact, lengths: Fact) -> Result:
    return [(None, 2), (None,), (2,), (agreed(x.ranked(3)[1], lengths.shape.size), 1)]


@rule("CudnnRNN CudnnRNNV2 CudnnRNNV3")
def _cudnn_rnn(op: Op, x: Fact, h: Fact, c: Fact, *others: Fact) -> Result:
    width = product(h.ranked(3)[2], 2 if op["direction"] == "bidirectional" else 1)
    is_projected = op.attrs.get("num_proj")
    return [(*x.ranked(3)[:2], None if is_projected else width), h.shape, c.shape if op["rnn_mode"] == "lstm" else None]


@rule("CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3")
def _cudnn_rnn_gradient(op: Op, x: Fact, h: Fact, c: Fact, weights: Fact, *others: Fact) -> Result:
    return [x.shape, h.shape, c.shape if op["rnn_mode"] == "lstm" else None, weights.shape]


@rule("LSTMBlockCell GRUBlockCell")
def _block_cell(op: Op, x: Fact, state: Fact, *weights: Fact) -> Result:
    return [(agreed(x.ranked(2)[0], state.ranked(2)[0]), state.ranked(2)[1])] * op.outputs


@rule("BlockLSTM BlockLSTMV2")
def _block_lstm(op: Op, length: Fact, x: Fact, state: Fact, *weights: Fact) -> Result:
    return [(*x.ranked(3)[:2], state.ranked(2)[1])] * op.outputs


@rule("Multinomial StatelessMultinomial")
def _multinomial(op: Op, logits: Fact, count: Fact, *seed: Fact) -> Result:
    return (logits.ranked(2)[0], count.scalar)


@rule("RandomGamma RandomPoisson RandomPoissonV2")
def _samples_of_each(op: Op, shape: Fact, parameter: Fact) -> Result:
    dims = described(shape).dims
    return None if dims is None else dims + parameter.dims


@rule(
    "UniformCandidateSampler LogUniformCandidateSampler LearnedUnigramCandidateSampler AllCandidateSampler",
    "FixedUnigramCandidateSampler ThreadUnsafeUnigramCandidateSampler",
)
def _candidates(op: Op, classes: Fact) -> Result:
    return [(op["num_sampled"],), (classes.ranked(2)[0], op["num_true"]), (op["num_sampled"],)]


@rule("ComputeAccidentalHits")
def _accidental_hits(op: Op, classes: Fact, candidates: Fact) -> Result:
    return [(None,)] * 3


@rule("NearestNeighbors")
def _nearest_neighbours(op: Op, points: Fact, centres: Fact, k: Fact) -> Result:
    return [(points.ranked(2)[0], None)] * 2
