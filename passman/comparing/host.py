"""What the worker does on request: load programs, check their answers and time them."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence

from passman.comparing.inputs import Inputs
from passman.comparing.outcomes import Difference, Outcome
from passman.comparing.programs import Program, SessionOptions
from passman.comparing.referee import Referee
from passman.comparing.sessions import LoadedSignature, Session
from passman.comparing.worker import one_line


class Host:
    def __init__(self, announce: Callable[[str], None]) -> None:
        """`announce` is told the key of each program that is about to run."""
        self._announce = announce
        self._options = SessionOptions()
        self._sessions: dict[str, Session] = {}
        self._referee: Referee | None = None

    def configure(self, options: SessionOptions) -> None:
        self._options = options
        gc.freeze()  # spare later collections TensorFlow's many modules

    def load(self, program: Program) -> None:
        """A program that is loaded after the original is a candidate."""
        kind = Session if program.signature is None else LoadedSignature
        session = self._sessions[program.key] = kind(program, self._options, self._announce)
        if self._referee:
            self._referee.admit(session)

    def load_original(self, program: Program, tolerance: float | None) -> None:
        self._referee = None
        self.load(program)
        self._referee = Referee(self._sessions[program.key], tolerance)

    def unload(self, keys: Sequence[str]) -> None:
        for key in self._sessions.keys() & keys:
            session = self._sessions.pop(key)
            session.close()
            if self._referee and self._referee.original is session:
                self._referee = None

    def expected(self, inputs: Inputs) -> Outcome:
        """How the original's step ends, without its arrays."""
        assert self._referee is not None
        outcome = self._referee.expected(inputs)
        return Outcome(error=outcome.error, cause=one_line(outcome.cause), seconds=outcome.seconds)

    def check(self, key: str, inputs: Inputs) -> list[Difference]:
        assert self._referee is not None
        return self._referee.check(self._sessions[key], inputs)

    def time(self, order: Sequence[str], inputs: Inputs | None = None) -> list[float]:
        return [self._sessions[key].step(inputs.arrays if inputs else None)[0] for key in order]

    def first_steps(self, key: str, count: int, inputs: Inputs | None = None) -> list[float]:
        """The times of a program's first steps. TensorFlow prepares and compiles a step when it first runs."""
        session = self._sessions[key]
        for _ in range(count - len(session.first_steps)):
            session.step(inputs.arrays if inputs else None)
        return session.first_steps[:count]

    def caveats(self) -> list[str]:
        """What could not be checked so far."""
        return self._referee.caveats() if self._referee else []
