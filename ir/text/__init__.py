"""The text form of the IR. docs/text-ir.md describes it."""

from passman.ir.text.parser import parse
from passman.ir.text.printer import to_text

__all__ = ["parse", "to_text"]
