"""Instruments watch the manager run passes. Verifying and pricing are instruments like any other."""

from __future__ import annotations

from typing import ClassVar

import attrs

from passman import ir
from passman.pricing import Prices
from passman.results import PassError, Record


class Instrument:
    """Override any of these. The time that they take is not counted against the pass."""

    # Whether `after` is called before the result is verified and priced, so that it sees an invalid module too.
    precedes_verifier: ClassVar[bool] = False

    def allows(self, record: Record, module: ir.Module) -> bool:
        """Return False to skip the pass."""
        return True

    def before(self, record: Record, module: ir.Module) -> None:
        """The pass is about to run."""

    def after(self, record: Record, before: ir.Module, after: ir.Module) -> None:
        """The pass has returned."""

    def progress(self, text: str) -> None:
        """A slow pass says what it is doing."""


class Verify(Instrument):
    def after(self, record: Record, before: ir.Module, after: ir.Module) -> None:
        try:
            ir.verify(after, since=before)
        except ir.ModelError as error:
            raise PassError(record.pass_, f"left the model invalid: {error}", before) from error


@attrs.frozen
class Price(Instrument):
    prices: Prices

    def after(self, record: Record, before: ir.Module, after: ir.Module) -> None:
        if record.cost_before is None:  # a guard has already put in the figures that it decided on
            record.cost_before, record.cost_after = self.prices.estimate(before), self.prices.estimate(after)
        if record.changed and record.cost_before and record.cost_after:
            record.pass_.feedback(record.cost_before, record.cost_after)
