"""XLA clustering. This module offers the marks; the analyses, which need Numba, are in its submodules."""

from passman.passes.xla.marks import (
    has_forwarded_ref_input,
    has_resource_input_or_output,
    must_compile,
    remove_from_xla_cluster,
    without_xla_clusters,
    xla_cluster,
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
