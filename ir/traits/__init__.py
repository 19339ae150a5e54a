"""The table of op traits: what inference, passes, the cost model and the fuzzer know of an op beyond its signature.

Ask `has(op, Trait.READS_VARIABLE)` of one op, or `index.with_trait(graph, ...)` of every node. An op that is not in the
table has no traits, and every reader must then assume the worst. A plugin adds its own with `declare`.
"""

from passman.ir.traits import elementwise, structural  # noqa: F401  (they fill the table)
from passman.ir.traits.table import OpTraits, Trait, declare, has, of, ops_with

__all__ = ["OpTraits", "Trait", "declare", "has", "of", "ops_with"]
