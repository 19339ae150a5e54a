"""A cluster that is simulated: op costs from a device profile, and a scheduler."""

from passman.clusters.virtual.cluster import VirtualCluster
from passman.clusters.virtual.estimator import OpEstimator, OpTime
from passman.clusters.virtual.hardware import Hardware, Link
from passman.clusters.virtual.policies import ReadyPolicy
from passman.clusters.virtual.rates import Profile, Rate
from passman.clusters.virtual.work import Op, Work

__all__ = [
    "Hardware",
    "Link",
    "Op",
    "OpEstimator",
    "OpTime",
    "Profile",
    "Rate",
    "ReadyPolicy",
    "VirtualCluster",
    "Work",
]
