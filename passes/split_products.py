"""Several narrow products for one that has few rows.

XLA spreads such a product poorly over the cores, but it runs independent ones side by side.
"""

from __future__ import annotations

import itertools

import attrs

from passman import BodyPass, Context, Reason, option
from passman.ir import Editor, Node
from passman.passes.layers.dense import BY_CONSTANTS
from passman.passes.layers.views import dims, loaded
from passman.patterns import Match, matches

SPLIT = Reason("product-split", "its columns are computed by {count} MatMuls, which can run side by side")


@attrs.frozen
class SplitProducts(BodyPass):
    """Split a MatMul of few rows by the columns of its constant weights. TensorFlow splits the weights on loading."""

    pieces: int = option(2, "how many products to make of one")
    max_rows: int = option(128, "leave a product with more rows than this")

    def edit(self, edit: Editor, context: Context) -> None:
        for match in matches(edit, BY_CONSTANTS):
            rows, columns = dims(match, match.root.output())
            if rows <= self.max_rows and 1 < self.pieces <= columns:
                bounds = (columns * n // self.pieces for n in range(self.pieces + 1))
                parts = [_columns(match, *span) for span in itertools.pairwise(bounds)]
                context.remark(SPLIT, match.root, count=len(parts))
                match.replace(match.add("ConcatV2", *parts, match.constant(1, "int32")))


def _columns(match: Match, start: int, stop: int) -> Node:
    weights = loaded(match, "Slice", match["weights"], operands=[(0, start), (-1, stop - start)])
    return match.add("MatMul", match["x"], weights)
