"""The built-in pipelines, in the inline syntax."""

NONE = "()"

CLEAN_UP = """inline, forward-identities, fold-constants, fold-batch-norm, fold-padding, merge-duplicates, prune,
    block-wrong-fusions"""

PREPARE = "clean-up, raise-control-flow, simplify-loops, clean-up"

# XLA's compile time grows faster than its input, hence the size limit.
_MARK = "mark-for-compilation{strict, tensor_lists, max_size=10000}"

XLA = f"{_MARK}, select-by-cost, decluster-by-cost, prune, encapsulate"

_SIMPLIFY = "clean-up, simplify-layers, clean-up"

COMPILE = f"version({_SIMPLIFY}, {XLA})"

# For when the estimates are wrong: only the plainest rewrites, and only hopeless XLA clusters left out.
_KEEP_NEARLY_ALL = "decluster-by-cost{margin=-1, cut=false, payback_steps=none, trials=0}"
XLA_FOR_ALL = f"{_MARK}, select-by-cost{{margin=0.4}}, {_KEEP_NEARLY_ALL}, prune, encapsulate"

_UNROLL = "unroll-loops, clean-up"
_BATCH = f"{_UNROLL}, batch-matmuls, merge-duplicates"

# What a model needs on hardware that the user has described.
FIT = """
drop-versions,
select-implementation{only_if_described},
place{write=unmet, only_if_described},
place-by-cost{only_if_needed}"""

WITHOUT_XLA = f"""
    sequence{{title="cleaning up"}}(clean-up),
    sequence{{title="simplifying loops"}}({PREPARE}),
    sequence{{title="unrolling"}}({PREPARE}, {_UNROLL}),
    sequence{{title="unrolling and batching"}}({PREPARE}, {_BATCH}),
    sequence{{title="unrolling for the workload"}}({PREPARE}, version{{only_loops, margin=0}}({_BATCH}))"""

PORTABLE = f"{FIT}, best-of{{margin=0.03}}({WITHOUT_XLA})"

# A prediction about XLA is less sure than one about TensorFlow's own kernels, so compiling needs a wider margin.
DEFAULT = f"""{FIT},
best-of{{margin=0.03}}({WITHOUT_XLA},
    sequence{{title="compiling what pays"}}({PREPARE}, version{{margin=0.12}}({_SIMPLIFY}, {XLA})),
    sequence{{title="compiling everything"}}({PREPARE}, if-measured(version({_SIMPLIFY}, {XLA_FOR_ALL}))),
)
"""
