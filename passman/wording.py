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


def durations(column: Sequence[float | None]) -> list[str]:
    return _in_one_unit(column, (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)))


def sizes(column: Sequence[float | None]) -> list[str]:
    return _in_one_unit(column, (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0)))


def _in_one_unit(column: Sequence[float | None], units: Sequence[tuple[str, float]]) -> list[str]:
    """Figures to be compared at a glance: the largest chooses the unit."""
    largest = max(filter(None, column), default=0.0)
    unit, scale = next((each for each in units if largest >= each[1]), units[-1])
    places = 0 if unit == "B" else 1 + (largest < 100 * scale)
    least = 0.1**places

    def spelt(value: float) -> str:
        return f"<{least:.{places}f} {unit}" if 0 < value < least / 2 else f"{value:,.{places}f} {unit}"

    return ["-" if value is None else spelt(value / scale) for value in column]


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
