"""Fold per-channel scales and shifts into the weights before them."""

from __future__ import annotations

import io
from typing import NamedTuple

import attrs
import numpy as np

from passman import Context, Reason
from passman.evaluation import Array
from passman.ir import Body, DType, Editor, Node, Tensor, directives, index, rounding, versions
from passman.ir.traits import families
from passman.passes.rewriting import hazards
from passman.passes.rewriting.finding import nodes_of, sole_reader
from passman.passes.rewriting.folding import Constant, FoldingPass, constant

FOLDED = Reason("folded-into-weights", "this {op} was folded into the weights and bias of {layer}")
DECLINED = Reason("not-folded", "this {op} was not folded into {layer}: {why}")

_LAYERS = frozenset({"Conv2D", "DepthwiseConv2dNative", "MatMul"})
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv"})


class _Step(NamedTuple):
    """A node that computes `x * scale + shift`, channel by channel."""

    node: Node
    scale: Array | float
    shift: Array | float
    controls: tuple[str, ...]


@attrs.frozen
class FoldBatchNorm(FoldingPass):
    """Fold inference batch norm, and arithmetic with per-channel constants, into convolutions and MatMuls."""

    def edit(self, edit: Editor, context: Context) -> None:
        body = edit.body
        for layer in nodes_of(body.graph, _LAYERS):
            is_plain = layer.attrs["T"] in (DType.FLOAT32, DType.FLOAT64) and not directives.of(layer)
            weights = constant(body, layer.inputs[1]) if is_plain else None
            if weights is None or weights.array.ndim != (2 if layer.op == "MatMul" else 4):
                continue
            steps = _steps_after(body, layer, int(np.prod(_channel_shape(layer, weights.array))))
            if [step.node.op for step in steps] in ([], ["BiasAdd"]):
                continue
            why = (
                _unfusable(body, layer, weights.array)
                or _loses_nan(body, layer, steps)
                or _rounding_shows(body, steps)
                or _fold(edit, layer, weights, steps)
            )
            for step in steps:
                context.remark(DECLINED if why else FOLDED, step.node, op=step.node.op, layer=layer.name, why=why)


def _unfusable(body: Body, layer: Node, weights: Array) -> str | None:
    """TensorFlow fuses a layer with the BiasAdd after it even where the fused kernel cannot run the layer."""
    if not weights.size:
        return "TensorFlow aborts when it fuses an empty layer with a bias"
    if layer.op == "DepthwiseConv2dNative" and layer.attrs["padding"] == "EXPLICIT":
        return "TensorFlow aborts when it fuses a depthwise convolution with explicit padding"
    if layer.op == "Conv2D":
        image = dict(zip(_layout(layer), body.type(layer.inputs[0]).shape.dims or (), strict=False))
        if image.get("C") != weights.shape[2]:
            return "it may be a grouped convolution, which fails without oneDNN once it is fused with a bias"
    return None


def _loses_nan(body: Body, layer: Node, steps: list[_Step]) -> str | None:
    """TensorFlow fuses a rectifier into a layer with a bias, and with oneDNN it then turns NaN into zero."""
    rectifier, (*before, last) = sole_reader(body.graph, steps[-1].node), [step.node.op for step in steps]
    if not rectifier or rectifier.op not in families.RECTIFIERS or versions.is_speculative(body.module):
        return None
    if last in families.BATCH_NORMS:
        was_fused = rectifier.op == "Relu" or (layer.op == "Conv2D" and not before)
    else:  # Grappler moves a scale into a convolution's weights by itself
        is_bias = last in families.ADDITIONS | families.BIAS_ADDITIONS
        was_fused = is_bias and (not before or (layer.op == "Conv2D" and before == ["Mul"]))
    return None if was_fused else f"TensorFlow would come to fuse the {rectifier.op} too, and then lose a NaN"


def _rounding_shows(body: Body, steps: list[_Step]) -> str | None:
    """The folded layer rounds otherwise. A large shift that is scaled before it cancels loses digits."""
    if rounding.before_amplifiers(body)[body.graph.ids[steps[-1].node.name]]:
        return "a later op may amplify a change in its last bit"
    largest: Array | float = 0.0
    with np.errstate(all="ignore"):
        for step in steps:
            largest = np.maximum(largest * np.abs(step.scale), np.abs(step.shift))
    return "it would lose digits beside so large an offset" if np.any(largest > rounding.LIMIT) else None


def _fold(edit: Editor, layer: Node, weights: Constant, steps: list[_Step]) -> str | None:
    """Leave the layer and one BiasAdd, a pair that TensorFlow fuses with an activation. Or say why not."""
    shape, dtype = _channel_shape(layer, weights.array), weights.array.dtype
    scale, shift = np.ones(shape).ravel(), np.zeros(shape).ravel()
    with np.errstate(all="ignore"):
        for step in steps:
            scale, shift = scale * step.scale, shift * step.scale + step.shift
        is_scaled = (scale != 1).any()
        if is_scaled and weights.is_shared:
            return "a scaled copy of the weights would grow the model"
        scaled = _scaled(weights.array, scale.reshape(shape)) if is_scaled else None
        bias = shift.astype(dtype)
    if not np.isfinite(bias).all() or (scaled is not None and not np.isfinite(scaled.numpy()).all()):
        return "the result would not be finite"

    last, controls = steps[-1].node, dict.fromkeys([*weights.controls, *(c for step in steps for c in step.controls)])
    if scaled is not None:
        new = edit.constant(scaled, name=f"{layer.name}/weights", controls=weights.controls, device=layer.device)
        hazards.retire_name(edit, edit.update(layer, inputs=(layer.inputs[0], new)))
    offset = edit.constant(bias, name=f"{layer.name}/bias", controls=controls, device=layer.device)
    values = {"T": layer.attrs["T"], "data_format": _layout(layer)}
    edit.update(last, op="BiasAdd", inputs=(layer, offset), controls=(), attrs=values)
    for step in steps[:-1]:
        edit.remove(step.node)
    return None


def _scaled(weights: Array, scale: Array) -> Tensor:
    """The product goes straight into the tensor's bytes: one layer may be most of a model."""
    buffer = io.BytesIO(bytes(weights.nbytes))
    np.multiply(weights, scale, np.ndarray(weights.shape, weights.dtype, buffer.getbuffer()), casting="unsafe")
    return Tensor(DType.of(weights.dtype), weights.shape, buffer.getvalue())


def _steps_after(body: Body, layer: Node, channels: int) -> list[_Step]:
    """The longest chain of steps after a layer whose intermediate values nobody else sees."""
    graph, steps, node = body.graph, list[_Step](), layer
    while (reader := sole_reader(graph, node)) and (step := _step(body, layer, channels, reader, node)):
        if reader.device != layer.device or reader.name in graph.feeds or directives.of(reader):
            break
        steps.append(step)
        node = reader
        if node.name in hazards.anchors(graph):
            break
    return steps


def _step(body: Body, layer: Node, channels: int, node: Node, source: Node) -> _Step | None:
    if node.op not in _ARITHMETIC and (
        node.op not in {*families.BATCH_NORMS, "BiasAdd"} or _layout(node) != _layout(layer)
    ):
        return None
    if node.op in families.BATCH_NORMS and (
        node.attrs["is_training"] or layer.op == "MatMul" or _gives_statistics(body, node)
    ):
        return None
    operands = [found for value in node.inputs if value != source.output() and (found := constant(body, value))]
    is_first = node.inputs[0] == source.output()
    if len(operands) != len(node.inputs) - 1 or not (is_first or node.op in _ARITHMETIC - {"RealDiv"}):
        return None
    shapes = {operand.array.shape for operand in operands}
    if not (_is_per_channel(layer, channels, *shapes) if node.op in _ARITHMETIC else shapes == {(channels,)}):
        return None
    controls = (*node.controls, *(name for operand in operands for name in operand.controls))
    c, *others = (operand.array.astype(np.float64).ravel() for operand in operands)

    with np.errstate(all="ignore"):
        if node.op in families.BATCH_NORMS:
            offset, mean, variance = others
            scale = c / np.sqrt(variance + node.attrs["epsilon"])
            return _Step(node, scale, offset - mean * scale, controls)
        if node.op in ("Mul", "RealDiv"):
            return _Step(node, c if node.op == "Mul" else 1 / c, 0.0, controls)
    if node.op == "Sub":
        return _Step(node, 1.0, -c, controls) if is_first else _Step(node, -1.0, c, controls)
    return _Step(node, 1.0, c, controls)


def _gives_statistics(body: Body, norm: Node) -> bool:
    """Whether anyone may read a batch norm's outputs after the first."""
    graph = body.graph
    named = (value for signature in graph.signatures.values() for value in signature.outputs.values())
    if norm.name in graph.exported or (norm.name in graph.roots and any(v.node == norm.name and v.port for v in named)):
        return True
    return any(index.users(graph, norm.output(port)) for port in range(1, 6))


def _is_per_channel(layer: Node, channels: int, shape: tuple[int, ...]) -> bool:
    """Whether a constant of this shape varies along the channels only, and leaves the result's shape alone."""
    widest = (1, channels) if layer.op == "MatMul" else tuple(channels if axis == "C" else 1 for axis in _layout(layer))
    pairs = zip(reversed(shape), reversed(widest), strict=False)
    return len(shape) <= len(widest) and all(size in (1, most) for size, most in pairs)


def _channel_shape(layer: Node, weights: Array) -> tuple[int, ...]:
    """The shape in which one number for each output channel lines up with the weights."""
    if layer.op == "DepthwiseConv2dNative":
        return weights.shape[2:]
    return (weights.shape[0], 1) if layer.attrs.get("transpose_b") else weights.shape[-1:]


def _layout(node: Node) -> str:
    return str(node.attrs.get("data_format", "NHWC"))
