"""The op cost estimator. Subclass it to price ops in your own way."""

from __future__ import annotations

import attrs

from passman.clusters.virtual.rates import Profile
from passman.clusters.virtual.work import Op, Work, total_bytes
from passman.clusters.virtual.work_rules import work_of


@attrs.frozen
class OpTime:
    """How long an op takes, and how many cores it keeps busy."""

    seconds: float
    cores: int = 1


class OpEstimator:
    """A fixed overhead, plus arithmetic and memory traffic at the profile's rates for the op's family."""

    def work(self, op: Op) -> Work:
        return work_of(op)

    def kernel(self, op: Op, work: Work, profile: Profile) -> OpTime:
        """As one of TensorFlow's own kernels."""
        work = _in_float32(op, work, profile)
        return OpTime(*profile.rate(work.families, compiled=False).time(work.ops, work.nbytes, profile.cores))

    def compiled(self, op: Op, work: Work, profile: Profile) -> OpTime:
        """As a kernel that XLA writes: its result goes to memory."""
        work = _in_float32(op, work, profile)
        return OpTime(*profile.rate(work.families, compiled=True).time(work.ops, work.nbytes, profile.cores))

    def fused(self, op: Op, work: Work, profile: Profile) -> OpTime:
        """Inside another compiled op's loop: there is only the arithmetic, and any reading out of order."""
        work = _in_float32(op, work, profile)
        rate = profile.rate(("fused",) if work.family in _PLAIN_ARITHMETIC else work.families, compiled=True)
        reads = work.nbytes / 2 if work.family in _OUT_OF_ORDER else 0
        shared = attrs.evolve(rate, fixed_seconds=0.0, handoff_seconds=0.0)  # the loop that it joins pays those
        return OpTime(*shared.time(work.ops, reads, profile.cores))


_PLAIN_ARITHMETIC = frozenset({"elementwise", "broadcast", "bias", "slice", "copy"})
_OUT_OF_ORDER = frozenset({"transpose", "gather"})


def _in_float32(op: Op, work: Work, profile: Profile) -> Work:
    largest = max((*op.inputs, *op.outputs), key=lambda value: total_bytes([value]), default=None)
    return profile.in_float32(work, largest.dtype if largest else None)
