"""The original model at one step of its workload, against which candidates are checked."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence

import attrs

from passman.clusters.base import ClusterError
from passman.clusters.measured.pool import LoadError, Pool, RunError
from passman.comparing.hard_inputs import hard_inputs
from passman.comparing.inputs import Inputs, complete
from passman.comparing.programs import Program, program_of
from passman.ir import Module


@attrs.frozen(eq=False)
class Candidate:
    module: Module
    program: Program
    assumptions: tuple[str, ...]

    @property
    def key(self) -> str:
        return self.program.key


@attrs.define(eq=False, slots=False)
class Original:
    """The original model, focused on one step, and what is known of the candidates for that step."""

    module: Module
    choices: list[Inputs]  # ordinary ones. The first that the model accepts is used
    requests: Sequence[Inputs]  # real ones, which are checked but not timed
    error: ClusterError | None = None
    verdicts: dict[tuple[str, int], str | None] = attrs.Factory(dict)  # by program and position in `trials`
    fatal: set[int] = attrs.Factory(set)  # the trials that the original does not survive

    def candidate(self, module: Module) -> Candidate:
        shared = self.choices[0]
        return Candidate(
            module, program_of(module, complete(module, shared.arrays).arrays, self.module), shared.assumptions
        )

    @functools.cached_property
    def trials(self) -> list[Inputs]:
        return [*self.requests, *hard_inputs(self.module, self.choices[0].arrays)]

    def load(self, pool: Pool) -> None:
        while pool.original is None:
            if self.error:
                raise self.error
            try:
                pool.load_original(self.candidate(self.module).program)
            except ClusterError as error:
                if len(self.choices) > 1 and not isinstance(error, LoadError):
                    del self.choices[0]
                    continue
                is_made_up = not isinstance(error, LoadError) and any(
                    "made up" in a for a in self.choices[0].assumptions
                )
                hint = "; if made-up inputs are to blame, give real ones with --requests" * is_made_up
                self.error = ClusterError(f"the original model does not run: {error}{hint}")

    def vet(self, pool: Pool, candidate: Candidate, baseline: Candidate | None, hard_seconds: float) -> int:
        """Raise `ClusterError` if the candidate differs on a trial. Give the number that there was no time for.

        What the baseline gets wrong too is not held against it: dropping the candidate would not mend that.
        """
        deadline, skipped = time.monotonic() + hard_seconds, 0
        for n, inputs in enumerate(self.trials):
            if inputs.is_hard and time.monotonic() >= deadline and (candidate.key, n) not in self.verdicts:
                skipped += 1
            elif (how := self._verdict(pool, candidate, n)) and not (baseline and self._verdict(pool, baseline, n)):
                raise ClusterError(f"its answers differ from the original's on {inputs.name}: {how}")
        return skipped

    def _verdict(self, pool: Pool, candidate: Candidate, n: int) -> str | None:
        if n not in self.fatal and (candidate.key, n) not in self.verdicts:
            self.load(pool)
            original = pool.original
            pool.load(candidate.program)
            try:
                self.verdicts[candidate.key, n] = next(map(str, pool.check(candidate.key, self.trials[n])), None)
            except RunError as error:
                if error.culprit == original:
                    self.fatal.add(n)
                else:
                    self.verdicts[candidate.key, n] = str(error)
        return self.verdicts.get((candidate.key, n))
