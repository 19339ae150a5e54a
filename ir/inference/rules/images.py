"""Decoding, resizing and adjusting images and sound."""

from __future__ import annotations

from passman.ir.inference.fact import Fact
from passman.ir.inference.rules.dimensions import agreed, entries
from passman.ir.inference.table import Op, Result, rule


@rule("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ScaleAndTranslate ResizeNearestNeighborGrad")
def _resize(op: Op, images: Fact, size: Fact, *transform: Fact) -> Result:
    batch, _, _, channels = images.ranked(4)
    return (batch, *entries(size, 2), channels)


@rule("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def _transform(op: Op, images: Fact, transforms: Fact, size: Fact, *fill: Fact) -> Result:
    return _resize(op, images, size)


@rule("ResizeBilinearGrad ResizeBicubicGrad ScaleAndTranslateGrad")
def _resize_gradient(op: Op, gradient: Fact, images: Fact, *transform: Fact) -> Result:
    return images.ranked(4)


@rule("CropAndResize")
def _crop_and_resize(op: Op, images: Fact, boxes: Fact, indices: Fact, size: Fact) -> Result:
    return (agreed(boxes.ranked(2)[0], indices.ranked(1)[0]), *entries(size, 2), images.ranked(4)[3])


@rule("CropAndResizeGradImage")
def _crop_image_gradient(op: Op, gradient: Fact, boxes: Fact, indices: Fact, size: Fact) -> Result:
    return entries(size, 4)


@rule("CropAndResizeGradBoxes")
def _crop_boxes_gradient(op: Op, gradient: Fact, images: Fact, boxes: Fact, indices: Fact) -> Result:
    return (boxes.ranked(2)[0], 4)


@rule("AdjustContrastv2 AdjustHue AdjustSaturation RGBToHSV HSVToRGB DrawBoundingBoxes DrawBoundingBoxesV2")
def _adjust(op: Op, images: Fact, *parameters: Fact) -> Result:
    return images.shape


@rule("DecodeJpeg DecodePng DecodeBmp DecodeAndCropJpeg")
def _decode(op: Op, contents: Fact, *window: Fact) -> Result:
    return (None, None, op["channels"] or None)


@rule("DecodeGif")
def _decode_gif(op: Op, contents: Fact) -> Result:
    return (None, None, None, 3)


@rule("EncodeJpeg EncodeJpegVariableQuality EncodeWav")
def _encode(op: Op, *inputs: Fact) -> Result:
    return ()


@rule("EncodePng")
def _encode_png(op: Op, images: Fact) -> Result:
    return images.dims[:-3]


@rule("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionWithOverlaps")
def _suppress(op: Op, *inputs: Fact) -> Result:
    return (None,)


@rule("NonMaxSuppressionV4 NonMaxSuppressionV5")
def _suppress_and_pad(op: Op, boxes: Fact, scores: Fact, most: Fact, *thresholds: Fact) -> Result:
    return [*[(most.scalar if op["pad_to_max_output_size"] else None,)] * (op.outputs - 1), ()]


@rule("CombinedNonMaxSuppression")
def _suppress_by_class(op: Op, boxes: Fact, scores: Fact, per_class: Fact, most: Fact, *thresholds: Fact) -> Result:
    batch, count = boxes.ranked(4)[0], None if op["pad_per_class"] else most.scalar
    return [(batch, count, 4), (batch, count), (batch, count), (batch,)]


@rule("DecodeWav")
def _decode_wav(op: Op, contents: Fact) -> Result:
    return [(op["desired_samples"], op["desired_channels"]), ()]


@rule("AudioSpectrogram")
def _spectrogram(op: Op, audio: Fact) -> Result:
    (samples, channels), window = audio.ranked(2), op["window_size"]
    frames = None if samples is None else max((samples - window) // op["stride"] + 1, 0)
    return (channels, frames, (1 << (window - 1).bit_length()) // 2 + 1)


@rule("Mfcc")
def _mfcc(op: Op, spectrogram: Fact, rate: Fact) -> Result:
    return (*spectrogram.ranked(3)[:2], op["dct_coefficient_count"])
