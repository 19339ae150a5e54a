"""XLA clustering. This module offers the marks.

The work:
    marking         `mark-for-compilation`: TensorFlow's rules for what may be compiled together
    strict          the stricter rules, which keep answers as they were
    encapsulation   `encapsulate`: a compiled call for each partition of an XLA cluster
    devices         `pick-device-for-xla`: the one device of an XLA cluster
What they share:
    marks           the attributes, and small questions about one node
    ops, masks      sets of ops, and sets of nodes
    callers         the call graph from the top down
    constants       the values that XLA must know when it compiles
    lists           the nodes that a tensor list ties together
    cycle_graph     the frames of Switch/Merge loops
    deadness        when each node is live, as `predicates`
    classes         kernels that divide nodes into classes
"""

from passman.ir.directives import must_compile, xla_cluster
from passman.passes.xla.marks import (
    has_forwarded_ref_input,
    has_resource_input_or_output,
    remove_from_xla_cluster,
    without_xla_clusters,
    xla_clusters,
)

__all__ = [
    "has_forwarded_ref_input",
    "has_resource_input_or_output",
    "must_compile",
    "remove_from_xla_cluster",
    "without_xla_clusters",
    "xla_cluster",
    "xla_clusters",
]
