"""Keras runs layer normalization as a channels-first batch norm in training mode, which has a slow kernel."""

from __future__ import annotations

from passman.implementations import Site, implementation
from passman.ir import DType, Value


@implementation("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def normalization_as_arithmetic(site: Site) -> Value | None:
    """Subtract the mean and divide by the deviation, where nothing reads the statistics."""
    given, (data, scale, offset, *_) = site.node.attrs, site.node.inputs
    if not given["is_training"] or given["T"] is not DType.FLOAT32 or given["data_format"] not in ("NCHW", "NHWC"):
        return None
    is_channels_first = given["data_format"] == "NCHW"
    axes = site.constant([0, 2, 3] if is_channels_first else [0, 1, 2])
    if is_channels_first:
        scale, offset = (site.add("Reshape", vector, site.constant([-1, 1, 1])) for vector in (scale, offset))
    centred = site.add("Sub", data, site.add("Mean", data, axes, keep_dims=True))
    variance = site.add("Mean", site.add("Square", centred), axes, keep_dims=True)
    factor = site.add("Mul", site.add("Rsqrt", site.add("AddV2", variance, site.constant(given["epsilon"]))), scale)
    return site.add("AddV2", site.add("Mul", centred, factor), offset)
