"""Where a difference in the last bit of a float can grow into a different answer.

Two correct kernels round differently: XLA fuses a product into a sum, adds in another order, and has its own
exponential. Most ops carry such an error along. An *amplifier* makes it large: a root near zero, a comparison near its
threshold, a difference that cancels. `errors` follows the errors forwards, and `amplifiers` finds where they matter.
"""

from passman.ir.rounding.amplifiers import (
    LIMIT,
    Amplifier,
    Check,
    amplifiers,
    before_amplifiers,
    feeds_amplifier,
    must_be_exact,
)

__all__ = ["LIMIT", "Amplifier", "Check", "amplifiers", "before_amplifiers", "feeds_amplifier", "must_be_exact"]
