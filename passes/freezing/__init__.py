"""The machinery of `freeze`."""
