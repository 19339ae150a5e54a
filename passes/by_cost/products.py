"""XLA's matrix product on a CPU repacks its right operand on every run, which costs much when that is the large one."""

from __future__ import annotations

from passman.implementations import Site, implementation
from passman.ir import DType, Value
from passman.passes.by_cost.windows import Window

MAX_TAPS = 25


@implementation("MatMul", "Conv2D")
def weights_on_the_left(site: Site) -> Value | None:
    """Multiply the transposes, and transpose the result. Weights that need transposing must be constant."""
    data, kernel = site.node.inputs
    shape, is_transposed = site.type(kernel).shape.static, site.node.attrs.get("transpose_b")
    if shape is None or not site.is_compiled or site.type(data).dtype is not DType.FLOAT32:
        return None
    if not (is_transposed or site.is_constant(kernel)):
        return None
    if site.node.op == "MatMul":
        if site.node.attrs["transpose_a"]:
            return None
        return _product(site, data, kernel if is_transposed else site.at_load("Transpose", kernel, [1, 0]))
    window, (*_, depth, filters) = Window.of(site, shape), shape
    if window is None or window.taps > MAX_TAPS or depth != window.channels:
        return None
    parts = [part for _, _, part in window.slices(site, window.padded(site))]
    patches = site.add("ConcatV2", *parts, site.constant(3)) if len(parts) > 1 else parts[0]
    rows = site.add("Reshape", patches, site.constant([-1, window.taps * window.channels]))
    product = _product(site, rows, site.at_load("Transpose", site.at_load("Reshape", kernel, [-1, filters]), [1, 0]))
    return site.add("Reshape", product, site.constant([-1, window.rows.outputs, window.columns.outputs, filters]))


def _product(site: Site, rows: Value, left: Value) -> Value:
    """Without the barriers XLA would fold the transposes away again."""
    transposed = site.add("MatMul", left, site.barrier(rows), transpose_b=True)
    return site.add("Transpose", site.barrier(transposed), site.constant([1, 0]))
