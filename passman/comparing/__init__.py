"""Run two models in stock TensorFlow, and decide whether they agree. Importing this does not import TensorFlow."""
