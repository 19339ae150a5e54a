"""TensorFlow's checkpoint files, read lazily and written without TensorFlow."""

from passman.ir.checkpoints.checkpoint import Checkpoint

__all__ = ["Checkpoint"]
