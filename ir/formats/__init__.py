"""TensorFlow's file formats, without TensorFlow. Every wire detail lives here, behind `reading` and `writing`."""
