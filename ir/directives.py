"""The attributes by which a node or a function asks TensorFlow for special treatment. They are spelt only here."""

from __future__ import annotations

from collections.abc import Iterable

from passman.ir.attributes import Attrs
from passman.ir.graph import Node

XLA_CLUSTER = "_XlaCluster"
XLA_ALREADY_CLUSTERED = "_XlaAlreadyClustered"  # stops TensorFlow from marking the graph again
XLA_COMPILE = "_XlaCompile"  # true asks auto-clustering to take the node, and false forbids it
XLA_MUST_COMPILE = "_XlaMustCompile"
XLA_OUTSIDE_COMPILATION = "_XlaOutsideCompilation"
XLA_CONSTANT_INPUTS = "_XlaCompileTimeConstantInputs"
XLA_SCOPE, XLA_INTERNAL_SCOPE = "_XlaScope", "_XlaInternalScope"

NO_INLINE = "_noinline"
LOWER = "_lower_using_switch_merge"  # TensorFlow takes this loop or branch apart before it runs
KEEP = "_grappler_do_not_remove"  # Grappler neither folds nor bypasses this node
COMPOSITE = "_implements"  # a converter may put one fused op in the place of this function
# Grappler swaps functions of one interface for each other. Old files have the second spelling.
INTERFACE = ("api_implements", "experimental_api_implements")
PREFERRED_DEVICE = ("api_preferred_device", "experimental_api_preferred_device")
PARTNER = ("backward_function_name", "forward_function_name")
SWAPPING = (*INTERFACE, *PREFERRED_DEVICE, *PARTNER)  # a changed copy of a function must have none of these

# These describe a node without asking anything of whoever runs it.
NOTES = (
    "_output_shapes",
    "_user_specified_name",
    "_has_manual_control_dependencies",
    "_acd_function_control_output",
    "_read_only_resource_inputs",
    "_collective_manager_ids",
)


def of(node: Node, besides: Iterable[str] = ()) -> list[str]:
    """The attributes that ask for special treatment, such as a custom gradient, a kernel label or colocation."""
    return [name for name in node.attrs if name.startswith("_") and name not in NOTES and name not in besides]


def must_compile(node: Node) -> bool:
    """Whether TensorFlow compiles this call as a whole, whatever the JIT level."""
    return node.attrs.get(XLA_MUST_COMPILE) is True


def xla_cluster(node: Node) -> str | None:
    """The name of the XLA cluster that a node is marked for."""
    name = node.attrs.get(XLA_CLUSTER)
    return name if isinstance(name, str) and name else None


def interface(function_attrs: Attrs) -> str | None:
    """The interface that a function implements. TensorFlow may send it the calls of any other that does."""
    return next((str(function_attrs[name]) for name in INTERFACE if name in function_attrs), None)
