"""Shapes, dtypes and small constants, worked out without running the model. What cannot be proved is unknown."""

from passman.ir.inference import rules as rules
from passman.ir.inference.analyses import Inference, infer, infer_step
from passman.ir.inference.fact import Fact, Unknown
from passman.ir.inference.table import Op, rule

__all__ = ["Fact", "Inference", "Op", "Unknown", "infer", "infer_step", "rule"]
