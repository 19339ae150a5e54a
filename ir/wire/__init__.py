"""TensorFlow's message classes, and the attributes, tensors and op signatures that they spell."""
