"""The built-in pipelines, in the inline syntax."""

NONE = "()"

CLEAN_UP = """
inline, forward-identities, fold-constants, fold-batch-norm, fold-padding, merge-duplicates, prune
"""

# XLA's compile time grows faster than its input, hence the size limit.
COMPILE = """
mark-for-compilation{strict, tensor_lists, max_size=20000}, select-by-cost, decluster-by-cost, prune, encapsulate
"""

DEFAULT = """
select-implementation,
place{write=unmet},
best-of{margin=0.1}(
    sequence{title="cleaning up"}(clean-up),
    sequence{title="compiling"}(clean-up, raise-control-flow, simplify-loops, compile),
    sequence{title="unrolling"}(clean-up, raise-control-flow, unroll-loops, clean-up),
)
"""
