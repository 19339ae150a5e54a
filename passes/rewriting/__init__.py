"""What the passes that rewrite nodes share.

finding     the nodes to work on, and their neighbours
hazards     what a rewrite must not disturb
rounding    whether a rewrite may change the last bits of a value
naming      names for new functions
layer_norm  a spelling of layer normalization that TensorFlow does not fuse
folding     constants as NumPy arrays, and the base class of the `fold-*` passes
splicing    a copy of a function's body in the place of a call
"""
