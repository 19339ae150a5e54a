"""passman opt MODEL -o OUT --pipeline examples/relu_to_tanh.py"""

from passman.patterns import op, rewrite


@rewrite(op("Relu", "x"))
def relu_to_tanh(match, x):
    """Replace every Relu by Tanh."""
    return match.add("Tanh", x)
