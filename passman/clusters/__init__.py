"""Cost oracles. A `Cluster` is hardware, real or simulated, that can say what one step of a model costs."""

from passman.clusters.base import Cluster, ClusterError, Device, Settings
from passman.clusters.cost import Cost, Span

__all__ = ["Cluster", "ClusterError", "Cost", "Device", "Settings", "Span"]
