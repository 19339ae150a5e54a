"""What the testing kit asks of TensorFlow's process. Importing this imports TensorFlow."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import attrs
import tensorflow as tf
from tensorflow.python.eager import context, execute

from passman.comparing import rounding
from passman.comparing.inputs import Array, Inputs
from passman.comparing.outcomes import Outcome
from passman.comparing.programs import Program, SessionOptions
from passman.comparing.referee import Referee
from passman.comparing.sessions import Session, as_array
from passman.ir import DType, Shape
from passman.testing.outcome import Ruling

Start = tuple[Mapping[str, Array], Mapping[str, Array]]  # feeds and variables
_STEP_SECONDS = 20.0


class Host:
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        gc.freeze()  # spare later collections TensorFlow's many modules

    def is_ready(self) -> bool:
        return True

    def kernel(self, op: str, values: Mapping[str, Any], inputs: Sequence[Array], count: int) -> list[Array]:
        """The `count` outputs of one op."""
        tensors = [tf.constant(array, tf.string if array.dtype == object else array.dtype) for array in inputs]
        flat = tuple(part for name, value in values.items() for part in (name, _attribute(value)))
        return [as_array(output.numpy()) for output in execute.execute(op, count, tensors, flat, context.context())]

    def outcomes(
        self, program: Program, options: SessionOptions, starts: Sequence[Start], log: Path | None, compiled: Set[str]
    ) -> tuple[list[tuple[Outcome, str]], bool]:
        """What a step does from each start and prints to the `log`, and whether one of the `compiled` calls runs."""
        found: list[tuple[Outcome, str]] = []
        with Session(program, options, self._announce) as session:
            for feeds, variables in starts:
                if program.keeps_other_state and session.runs:
                    session.reset()
                session.start_from(variables)
                if log:
                    log.write_text("")
                is_hopeless = found and found[-1][0].is_unfinished
                outcome = found[-1][0] if is_hopeless else session.outcome(feeds, seconds=_STEP_SECONDS)
                found.append((attrs.evolve(outcome, start={}), log.read_text(errors="replace") if log else ""))
            return found, not found[0][0].error and _runs_any(session, compiled)

    def refereed(
        self,
        programs: tuple[Program, Program],
        options: tuple[SessionOptions, SessionOptions],
        cases: Sequence[Mapping[str, Array]],
        variables: Mapping[str, Array],
        tolerance: float | None,
        compiled: Set[str],
    ) -> Ruling:
        """The verdict of `passman compare` on these feeds."""
        with Session(programs[0], options[0], self._announce) as original:
            original.start_from(variables)
            referee = Referee(original, tolerance)
            trials = [Inputs(feeds, is_hard=True, is_large=any(map(_is_large, feeds.values()))) for feeds in cases]
            errors = [referee.expected(inputs).cause for inputs in trials]
            with Session(programs[1], options[1], self._announce) as candidate:
                referee.admit(candidate)
                candidate.start_from(variables)
                found = [referee.check(candidate, inputs) for inputs in trials]
                return Ruling(found, errors, not errors[0] and not found[0] and _runs_any(candidate, compiled))

    def stored_variables(self, program: Program, options: SessionOptions) -> Mapping[str, Array]:
        with Session(program, options) as session:
            return session.read_variables()


def _attribute(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_attribute, value))
    if isinstance(value, Shape):
        return tf.TensorShape(value.dims)
    return tf.as_dtype(value.value).as_datatype_enum if isinstance(value, DType) else value


def _is_large(array: Array) -> bool:
    return rounding.largest(array) > 1e3


def _runs_any(session: Session, calls: Set[str]) -> bool:
    """A call that is in the model may still be on a path that is not taken, so a trace must show it."""
    with contextlib.suppress(tf.errors.OpError):
        devices = session.traced_step().dev_stats if calls else ()
        return any(node.node_name.rpartition("/")[2] in calls for device in devices for node in device.node_stats)
    return False
