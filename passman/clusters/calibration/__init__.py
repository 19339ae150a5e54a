"""Fit this machine's CPU profile from micro-benchmarks of single ops."""

from passman.clusters.calibration.fitting import calibrate, cluster_file
from passman.clusters.calibration.probing import probes

__all__ = ["calibrate", "cluster_file", "probes"]
