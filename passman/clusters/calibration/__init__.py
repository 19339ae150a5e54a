"""Fit this machine's CPU profile from micro-benchmarks of single ops."""

from passman.clusters.calibration.calibrating import calibrate, cluster_file

__all__ = ["calibrate", "cluster_file"]
