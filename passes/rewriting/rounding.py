"""The test that a pattern needs if its replacement rounds otherwise."""

from __future__ import annotations

from passman.ir import Body, Value, rounding


def can_change_rounding(body: Body, value: Value) -> bool:
    """Whether no later op can amplify a change in the last bits of a value."""
    return not rounding.before_amplifiers(body)[body.graph.ids[value.node]]
