"""A module as a notebook shows it: its size, and the start of its text."""

from __future__ import annotations

import html
import itertools
from collections import Counter

from passman.ir.module import Module
from passman.ir.text.printer import lines
from passman.ir.text.words import spell_name

_MOST_LINES, _MOST_OPS = 200, 6


def module_html(module: Module) -> str:
    ops = Counter(node.op for body in module.bodies() for node in body)
    commonest = ", ".join(f"{spell_name(op)} {count:,}" for op, count in ops.most_common(_MOST_OPS))
    summary = f"{ops.total():,} nodes and {len(module.functions):,} functions. Commonest ops: {commonest or 'none'}"
    text = list(itertools.islice(lines(module, elide=True, function=None, header=False), _MOST_LINES + 1))
    if len(text) > _MOST_LINES:
        text[-1] = "... print() shows the rest"
    listing = html.escape("\n".join(text))
    return f"<details><summary><b>Module</b> of {html.escape(summary)}</summary><pre>{listing}</pre></details>"
