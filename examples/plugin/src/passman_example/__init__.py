"""An example plugin. pyproject.toml registers its parts."""

from pathlib import Path

TIDY = Path(__file__).with_name("tidy.toml")
