"""Figures and names as people read them. Text from a model stays text: no control character gets through."""

from __future__ import annotations

import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def one_line(text: object) -> str:
    """`plain`, for text that must not start a line of its own."""
    return plain(text).replace("\n", "\\n")


def shortened(text: str, width: int) -> str:
    """The two ends of a text that is too long."""
    half = (width - 3) // 2
    return text if len(text) <= width else f"{text[:half]}...{text[-half:]}"


def some(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999 * scale else f"{seconds / scale:,.0f} {unit}"
    return f"{seconds * 1e6:.3g} us" if seconds < 999e-6 else "1 ms"


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def memory_use(peak: float, limit: float | None) -> str:
    if not limit:
        return size(peak)
    return f"{size(peak)} of {size(limit)}" + f", so {size(peak - limit)} is missing" * (peak > limit)


def short_device(name: str) -> str:
    return name.replace("/job:localhost/replica:0/task:0/device:", "")
