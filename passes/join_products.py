"""One product for those that share their input, such as the queries, keys and values of attention.

A wide product is worth spreading over the cores where each narrow one is not, and packs its input once.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

import attrs

from passman import BodyPass, Context, Reason
from passman.ir import Editor
from passman.passes.layers.dense import BY_CONSTANTS
from passman.passes.layers.views import dims, loaded
from passman.patterns import Match, matches

JOINED = Reason("products-joined", "it does the work of {count} MatMuls that share their left operand")


@attrs.frozen
class JoinProducts(BodyPass):
    """Make one MatMul of those that multiply one input by constant weights. TensorFlow joins the weights on loading."""

    def edit(self, edit: Editor, context: Context) -> None:
        siblings = defaultdict[object, list[Match]](list)
        for match in matches(edit, BY_CONSTANTS):
            siblings[match["x"], match.root.device].append(match)
        for group in (group for group in siblings.values() if len(group) > 1):
            first, widths = group[0], [dims(match, match["weights"])[1] for match in group]
            weights = loaded(first, "ConcatV2", *(match["weights"] for match in group), operands=[1])
            whole = first.add("MatMul", first["x"], weights)
            context.remark(JOINED, whole, count=len(group))
            for match, start, width in zip(group, itertools.accumulate(widths, initial=0), widths, strict=False):
                begin, size = (match.constant(each, "int32") for each in ([0, start], [-1, width]))
                match.replace(match.add("Slice", whole, begin, size))
