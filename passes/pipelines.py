"""The built-in pipelines, in the inline syntax."""

NONE = "()"

CLEAN_UP = "inline, forward-identities, fold-constants, fold-batch-norm, fold-padding, merge-duplicates, prune"

_PREPARE = "clean-up, raise-control-flow, simplify-loops, clean-up"

# XLA's compile time grows faster than its input, hence the size limit.
_MARK = "mark-for-compilation{strict, tensor_lists, max_size=10000}"

COMPILE = f"{_MARK}, select-by-cost, decluster-by-cost, prune, encapsulate"

# For when the estimates are wrong: only the plainest rewrites, and only hopeless XLA clusters left out.
_KEEP_NEARLY_ALL = "decluster-by-cost{margin=-1, cut=false, payback_steps=none, trials=0}"
_COMPILE_ALL = f"{_MARK}, select-by-cost{{margin=0.4}}, {_KEEP_NEARLY_ALL}, prune, encapsulate"

# A prediction about XLA is less sure than one about TensorFlow's own kernels, so compiling needs a wider margin.
DEFAULT = f"""
select-implementation{{only_if_described}},
place{{write=unmet, only_if_described}},
place-by-cost{{only_if_needed}},
best-of{{margin=0.03}}(
    sequence{{title="cleaning up"}}(clean-up),
    sequence{{title="compiling what pays"}}(
        {_PREPARE}, keep-if-cheaper{{margin=0.12}}(sequence{{title="XLA"}}(compile))
    ),
    sequence{{title="unrolling"}}({_PREPARE}, unroll-loops, clean-up),
    sequence{{title="unrolling and batching"}}({_PREPARE}, unroll-loops, clean-up, batch-matmuls, merge-duplicates),
    sequence{{title="compiling everything"}}(if-measured({_PREPARE}, {_COMPILE_ALL})),
)
"""
