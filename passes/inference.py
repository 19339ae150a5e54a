"""The `inference` pipeline, for a model that will only be served. Its weights become constants."""

from passman.passes.pipelines import FIT, PREPARE, WITHOUT_XLA, XLA, XLA_FOR_ALL

_FOR_CONSTANTS = "clean-up, simplify-layers, clean-up, join-products"
_SPLIT = f"{_FOR_CONSTANTS}, split-products"

# Freezing is what was asked for, so it is not up to the oracle. Each alternative starts from the frozen model.
INFERENCE = f"""{FIT}, freeze, clean-up,
best-of{{margin=0.03}}({WITHOUT_XLA},
    sequence{{title="compiling what pays"}}({PREPARE}, version{{margin=0.12}}({_FOR_CONSTANTS}, {XLA})),
    sequence{{title="compiling everything"}}({PREPARE}, if-measured(version({_FOR_CONSTANTS}, {XLA_FOR_ALL}))),
    sequence{{title="compiling split products"}}({PREPARE}, if-measured(version({_SPLIT}, {XLA_FOR_ALL}))),
)
"""
