"""Where TensorFlow would run each node, and why, without TensorFlow or the hardware."""

from passman.placement.inspection import CallGroups, PossibleDevices, inspect_call
from passman.placement.placer import PLACED, Placement, place
from passman.placement.relaxing import relax_pins
from passman.placement.steps import Conflict, PlacementError, Step

__all__ = [
    "PLACED",
    "CallGroups",
    "Conflict",
    "Placement",
    "PlacementError",
    "PossibleDevices",
    "Step",
    "inspect_call",
    "place",
    "relax_pins",
]
