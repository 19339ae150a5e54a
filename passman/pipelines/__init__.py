"""Pipelines: passes composed in Python, in TOML or in one line of text."""

from passman.pipelines.adapting import PassLike
from passman.pipelines.adapting import as_pass as pipeline
from passman.pipelines.combinators import BestOf, IfMeasured, KeepIfCheaper, Repeat, Sequence

__all__ = ["BestOf", "IfMeasured", "KeepIfCheaper", "PassLike", "Repeat", "Sequence", "pipeline"]
