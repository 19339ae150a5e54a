"""Clusters that really run a model. TensorFlow is imported only in their worker process."""

from passman.clusters.measured.cluster import LocalCluster, RemoteCluster

__all__ = ["LocalCluster", "RemoteCluster"]
