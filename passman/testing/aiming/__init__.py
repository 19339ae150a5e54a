"""Choose the modules on which one pass is likely to fire: from its patterns, its source, its changes and a model."""

from passman.testing.aiming.aim import Aim

__all__ = ["Aim"]
