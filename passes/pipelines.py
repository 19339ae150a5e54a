"""The built-in pipelines."""

NONE = "()"
DEFAULT = "()"
