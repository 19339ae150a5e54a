"""Let a convolution do its own padding."""

from __future__ import annotations

import attrs
import numpy as np

from passman import Context, Reason
from passman.ir import Body, DType, Editor, Node, directives
from passman.passes.rewriting import hazards
from passman.passes.rewriting.folding import FoldingPass, constant
from passman.patterns import matches, op

FOLDED = Reason("padding-folded", "{convolution} now does this padding itself, as {padding}")
DECLINED = Reason("padding-not-folded", "{convolution} cannot do this padding itself: {why}")

_PADDED = op("Conv2D|DepthwiseConv2dNative", op("Pad|PadV2").used_once().named("padded"), "kernel")


@attrs.frozen
class FoldPadding(FoldingPass):
    """Fold a Pad with zeros into the padding of the convolution that reads it."""

    def edit(self, edit: Editor, context: Context) -> None:
        for match in matches(edit, _PADDED, context):
            conv, pad = match.root, match.node("padded")
            padding = _obstacle(edit.body, pad, conv) or _padding(edit.body, pad, conv)
            if isinstance(padding, str):
                context.remark(DECLINED, pad, convolution=conv.name, why=padding)
                continue
            mode, inputs = "EXPLICIT" if padding else "SAME", (pad.inputs[0], match["kernel"])
            match.replace(match.add(conv.op, *inputs, like=conv, padding=mode, explicit_paddings=padding))
            context.remark(FOLDED, pad, convolution=conv.name, padding=mode)


def _obstacle(body: Body, pad: Node, conv: Node) -> str | None:
    if found := directives.of(pad) + directives.of(conv):
        return f"one of them carries {found[0]}"
    if pad.name in hazards.anchors(body.graph):
        return "other nodes are placed with it"
    if conv.attrs["padding"] == "SAME":
        return "it pads already, by an amount that depends on its input"
    is_usual = conv.attrs["data_format"] == "NHWC" and conv.attrs["T"] in (DType.FLOAT32, DType.FLOAT64)
    if not is_usual or set(conv.attrs["dilations"]) != {1} or len(conv.attrs["strides"]) != 4:
        return "only undilated NHWC convolutions of float32 or float64 pad alike in every kernel"
    return None


def _padding(body: Body, pad: Node, conv: Node) -> tuple[int, ...] | str:
    """The convolution's new `explicit_paddings`, empty if SAME means the same. Or why there are none."""
    widths, *fill = (constant(body, value) for value in pad.inputs[1:])
    if widths is None or any(value is None or value.array.any() for value in fill):
        return "it is not a constant amount of zeros"
    if widths.array.shape != (4, 2) or widths.array[[0, 3]].any() or (widths.array < 0).any():
        return "it pads more than the height and width"
    total = widths.array + np.reshape(conv.attrs["explicit_paddings"] or [0] * 8, (4, 2))
    window, image = (body.type(value).shape.dims or (None,) * 4 for value in (conv.inputs[1], pad.inputs[0]))
    sizes = [size for size in window[:2] if size is not None]
    if len(sizes) < 2 or len(image) != 4 or (total[1:3].max(axis=1) >= sizes).any():
        return "the padding may be as wide as the filter"
    same = map(_same, image[1:3], sizes, conv.attrs["strides"][1:3])
    if total[1:3].tolist() == list(same):
        return ()
    if conv.op != "Conv2D":
        return "TensorFlow aborts when it fuses a depthwise convolution with explicit padding"
    return tuple(total.ravel().tolist())


def _same(length: int | None, window: int, stride: int) -> list[int] | None:
    """What SAME puts before and after one axis."""
    if stride < 1 or (length is None and stride > 1):
        return None
    total = max(window - ((length or 0) % stride or stride), 0)
    return [total // 2, total - total // 2]
