"""The built-in implementations that `select-by-cost` chooses among.

depthwise, normalization, pooling, products, trigonometry   one implementation each
windows   a convolution's or a pool's window as slices, which three of them use
trials    the one-node modules in which an implementation is priced
"""
