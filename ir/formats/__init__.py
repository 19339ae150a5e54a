"""TensorFlow's file formats. Every wire detail lives here, and none needs TensorFlow. `files` is the way in."""
