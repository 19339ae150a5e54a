"""The rules of `simplify-layers`.

views        reshapes and transposes that do nothing, or that follow one another
transposes   those that cancel across the ops between them
dense        the many spellings of a dense layer, as the MatMul and BiasAdd that TensorFlow fuses
activations  GELU and softmax, in their cheapest forms
"""
