"""Placements to try out: list a step's colocation groups, move one, price the result quickly, and write it."""

from passman.partitioning.partition import Group, Partition

__all__ = ["Group", "Partition"]
