"""One product for those that share their input, such as the queries, keys and values of attention.

A wide product is worth spreading over the cores where each narrow one is not, and packs its input once.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

import attrs

from passman import BodyPass, Context, Reason
from passman.ir import Editor
from passman.ir.dataflow import loading
from passman.passes.layers.views import dims, is_static, loaded
from passman.passes.rewriting.rounding import can_change_rounding
from passman.patterns import Match, matches, op, value

JOINED = Reason("products-joined", "it does the work of {count} MatMuls that share their left operand")

_WEIGHTS = value("weights").where(loading.is_foldable).where(is_static)
_PRODUCT = op("MatMul", value("x").typed("float32").where(is_static), _WEIGHTS, transpose_a=False, transpose_b=False)


@attrs.frozen
class JoinProducts(BodyPass):
    """Make one MatMul of those that multiply one input by constant weights. TensorFlow joins the weights on loading."""

    def edit(self, edit: Editor, context: Context) -> None:
        siblings = defaultdict[object, list[Match]](list)
        for match in matches(edit, _PRODUCT.where(is_static).where(can_change_rounding)):
            if not match.root.controls and dims(match, match["x"])[1:] == dims(match, match["weights"])[:1]:
                siblings[match["x"], match.root.device].append(match)
        for group in (group for group in siblings.values() if len(group) > 1):
            first, widths = group[0], [dims(match, match["weights"])[1] for match in group]
            weights = loaded(first, "ConcatV2", *(match["weights"] for match in group), operand=1)
            whole = first.add("MatMul", first["x"], weights)
            context.remark(JOINED, whole, count=len(group))
            for match, start, width in zip(group, itertools.accumulate(widths, initial=0), widths, strict=False):
                begin, size = (match.constant(each, "int32") for each in ([0, start], [-1, width]))
                match.replace(match.add("Slice", whole, begin, size))
