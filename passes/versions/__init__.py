"""How `version` gives a step faster variants that cannot change an answer. `ir.versions` shows what comes out.

regions      the part of a step that can run twice unnoticed, and whose rounding can be vouched for
outlining    that part as the portable function, and as a module of its own for one set of shapes
checks       what must hold of the values for a variant's results to be TensorFlow's
flags        those checks as one more result, carried out of branches and loops
weights      what a variant prepares from constant weights, hoisted out to the caller
variants     the optimised module as a function again
dispatching  the function that chooses among the variants and falls back to the portable one
probing      how a running graph learns whether XLA is there
assembling   all these put together, and into the model
building     the small functions that are written by hand
"""


class NoVariant(Exception):
    """A step gets no variant, for the reason given."""
