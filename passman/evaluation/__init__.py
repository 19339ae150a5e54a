"""TensorFlow's ops in NumPy. Where the two could differ by more than rounding, the answer is None."""

from passman.evaluation import arrays as arrays
from passman.evaluation import elementwise as elementwise
from passman.evaluation import indexing as indexing
from passman.evaluation import layers as layers
from passman.evaluation import products as products
from passman.evaluation import reductions as reductions
from passman.evaluation.table import Array, assume, can_evaluate, compute, evaluate, implements, require, supported_ops

__all__ = ["Array", "assume", "can_evaluate", "compute", "evaluate", "implements", "require", "supported_ops"]
