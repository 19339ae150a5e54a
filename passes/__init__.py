"""The built-in passes. They are registered through entry points, like anyone's."""
