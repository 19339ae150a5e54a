"""A broken promise, with all that is needed to see it again."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import attrs
import numpy as np

from passman.base import Pass
from passman.clusters import Cluster
from passman.debugging import diff
from passman.ir import Module
from passman.testing.inputs import Inputs
from passman.testing.leeway import Standard
from passman.testing.outcome import RunError

_MOST_SHOWN, _MOST_SHOWN_TWICE = 60, 15  # nodes


@attrs.define(eq=False, repr=False)
class Failure(AssertionError):
    """`pass_` failed one of the `CHECKS` on `module`."""

    check: str
    cause: str
    pass_: Pass
    module: Module
    result: Module | None  # what the pass made of it, if it returned
    kind: object  # equal for failures that look like one fault
    inputs: Inputs
    cluster: Cluster | str
    standard: Standard

    def __str__(self) -> str:
        lines = [f"the pass {self.pass_.name!r} {self.cause}"]
        parts = {"Before": self.module, "After": self.result}
        shown = {title: str(m) for title, m in parts.items() if m is not None and count_nodes(m) <= _MOST_SHOWN}
        if self.result is not None and len(shown) == 2 and self.nodes > _MOST_SHOWN_TWICE:
            shown = {"The change": diff(self.module, self.result) or "none"}
        for title, text in shown.items():
            lines += ["", f"{title}:", *(f"  {line}".rstrip() for line in text.splitlines())]
        return "\n".join([*lines, *self._feeds()])

    def _feeds(self) -> list[str]:
        """The inputs that show a wrong answer, if they are few enough to read."""
        with contextlib.suppress(RunError):
            feeds = self.inputs.for_step(self.module) if self.check == "answers" else {}
            if feeds and sum(array.size for array in feeds.values()) <= _MOST_SHOWN:
                texts = {key: " ".join(np.array2string(x, separator=", ").split()) for key, x in feeds.items()}
                return ["", "Fed:", *(f"  {key} = {text}" for key, text in texts.items())]
        return []

    @property
    def is_loud(self) -> bool:
        """Whether the pass is stopped, or its result does not run. Either way, nobody gets a wrong answer."""
        return self.check == "valid" or self.kind == ("answers", True)

    @property
    def nodes(self) -> int:
        """The size of `module`, with its functions and their parameters."""
        return count_nodes(self.module)

    def write_test(self, path: str | os.PathLike[str]) -> None:
        """Write a pytest file that fails in this way until the pass is mended."""
        from passman.testing import reproducers  # it is built on this module

        reproducers.write(self, Path(path))


def count_nodes(module: Module) -> int:
    return sum(len(body.graph) for body in module.bodies())
