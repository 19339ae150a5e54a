"""What the worker does on request: load programs, check their answers and time them."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Mapping, Sequence

from passman.clusters.base import ClusterError, Device, Settings
from passman.clusters.measured import sessions, traces
from passman.clusters.measured.answers import Answers, Reference, difference, jitter_of, nudged
from passman.clusters.measured.inputs import Array
from passman.clusters.measured.programs import Program
from passman.clusters.measured.sessions import Session


class Bench:
    def __init__(self, announce: Callable[[str], None]) -> None:
        """`announce` is told the key of each program that is about to run."""
        self._announce = announce
        self._target, self._settings = "", Settings()
        self._sessions: dict[str, Session] = {}
        self._reference: Reference | None = None

    def configure(self, target: str, settings: Settings) -> None:
        self._target, self._settings = target, settings
        gc.freeze()  # spare later collections TensorFlow's many modules

    def devices(self) -> list[Device]:
        return sessions.list_devices(self._target, self._settings)

    def load(self, program: Program) -> None:
        self._announce(program.key)
        self._sessions[program.key] = Session(program, self._target, self._settings)

    def unload(self, keys: Sequence[str]) -> None:
        for key in self._sessions.keys() & keys:
            self._sessions.pop(key).close()

    def record(self, key: str, with_variables: bool) -> float:
        """Time the original's first step, and keep what it did as the reference."""
        session = self._sessions[key]
        start = session.read_variables() if with_variables else {}
        seconds, answers = _answer(session, bool(start))
        self._reference = Reference(start, answers)
        return seconds

    def probe(self, program: Program, tolerance: float) -> list[str]:
        """Find out how well the original agrees with itself, and name what it does not repeat."""
        session, reference = self._sessions[program.key], self._reference
        assert reference is not None
        ends = reference.answers.variables
        if any(difference(ends[name], start, 0.0) for name, start in reference.start.items()):
            with contextlib.suppress(Exception):  # a model may insist on exact values
                start = nudged(reference.start)
                reference.jitter = jitter_of(reference, start, _answer_from(start, session).variables)

        def unrepeated(session: Session) -> set[str]:
            return set(reference.differences(_answer_from(reference.start, session), tolerance / 10))

        unstable = set[str]().union(*(unrepeated(session) for _ in range(8 if program.is_random else 1)))
        if unstable and not program.is_random:  # seeded ops and iterators start again in a new session
            with contextlib.closing(Session(program, self._target, self._settings)) as fresh:
                unstable = unrepeated(fresh)
        reference.unstable = frozenset(unstable)
        return sorted(unstable)

    def check(self, key: str, is_restored: bool, tolerance: float) -> float:
        """Time a candidate's first step, from the original's variables, and fail if its answers differ."""
        session, reference = self._sessions[key], self._reference
        assert reference is not None
        if reference.start and not is_restored:
            session.write_variables(reference.start)
        seconds, answers = _answer(session, bool(reference.start))
        for what, how in reference.differences(answers, tolerance).items():
            raise ClusterError(f"its answers differ from the original's: {what} {how}")
        return seconds

    def time(self, order: Sequence[str]) -> list[float]:
        seconds = []
        for key in order:
            self._announce(key)
            seconds.append(self._sessions[key].step()[0])
        return seconds

    def trace(self, key: str) -> traces.Trace:
        self._announce(key)
        self._sessions[key].traced_step()  # the first one also pays for setting tracing up
        return traces.read(self._sessions[key].traced_step())


def _answer(session: Session, with_variables: bool) -> tuple[float, Answers]:
    seconds, fetched = session.step()
    outputs = {key: sessions.as_array(value) for key, value in fetched.items()}
    return seconds, Answers(outputs, session.read_variables() if with_variables else {})


def _answer_from(start: Mapping[str, Array], session: Session) -> Answers:
    if start:
        session.write_variables(start)
    return _answer(session, bool(start))[1]
