"""Products of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, is_wide, require
from passman.ir import Attrs


@implements("MatMul")
def _mat_mul(attrs: Attrs, a: Array, b: Array) -> Any:
    require(a.ndim == b.ndim == 2)
    assume(is_wide(a))
    return (a.T if attrs["transpose_a"] else a) @ (b.T if attrs["transpose_b"] else b)


@implements("BatchMatMulV2", "BatchMatMulV3")
def _batch_mat_mul(attrs: Attrs, a: Array, b: Array) -> Any:
    require(min(a.ndim, b.ndim) >= 2)
    assume(is_wide(a) and attrs.get("Ta") == attrs.get("Tb") == attrs.get("Tout"))
    return (a.swapaxes(-1, -2) if attrs["adj_x"] else a) @ (b.swapaxes(-1, -2) if attrs["adj_y"] else b)


@implements("BatchMatMul")
def _unbroadcast_mat_mul(attrs: Attrs, a: Array, b: Array) -> Any:
    require(a.shape[:-2] == b.shape[:-2])
    return _batch_mat_mul(attrs, a, b)


@implements("Einsum")
def _einsum(attrs: Attrs, *operands: Array) -> Any:
    inputs, output = attrs["equation"].split("->")
    labels = output.replace("...", "")
    assume(is_wide(operands[0]) and len(set(labels)) == len(labels) and ("..." in output or "..." not in inputs))
    sizes: dict[str, int] = {}  # NumPy would broadcast a label of size 1, but TensorFlow refuses
    for term, x in zip(inputs.split(","), operands, strict=True):
        first, _, last = term.partition("...")
        pairs = [*zip(first, x.shape, strict=False), *zip(last[::-1], x.shape[::-1], strict=False)]
        require(all(sizes.setdefault(label, size) == size for label, size in pairs))
    return np.einsum(attrs["equation"], *operands)
