"""What the testing kit asks of TensorFlow's process. Importing this imports TensorFlow."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from passman.comparing.inputs import Array, Inputs
from passman.comparing.outcomes import Difference, Outcome
from passman.comparing.programs import Program, SessionOptions
from passman.comparing.referee import Referee
from passman.comparing.sessions import Session, as_array
from passman.ir import DType, Shape

Start = tuple[Mapping[str, Array], Mapping[str, Array]]  # feeds and variables
_STEP_SECONDS = 20.0


class Host:
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        gc.freeze()  # spare later collections TensorFlow's many modules

    def kernel(self, op: str, values: Mapping[str, Any], inputs: Sequence[Array], count: int) -> list[Array]:
        """The `count` outputs of one op."""
        tensors = [tf.constant(array, tf.string if array.dtype == object else array.dtype) for array in inputs]
        flat = tuple(part for name, value in values.items() for part in (name, _attribute(value)))
        return [as_array(output.numpy()) for output in execute.execute(op, count, tensors, flat, context.context())]

    def outcomes(
        self, program: Program, options: SessionOptions, starts: Sequence[Start], log: Path | None
    ) -> list[tuple[Outcome, str]]:
        """What a step does from each start, and what it prints to the `log`."""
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
        return found

    def refereed(
        self, programs: tuple[Program, Program], options: SessionOptions, start: Start, tolerance: float | None
    ) -> list[Difference]:
        """The verdict of `passman compare` on one start."""
        feeds, variables = start
        with Session(programs[0], options) as original, Session(programs[1], options) as candidate:
            original.start_from(variables)
            referee = Referee(original, tolerance)
            referee.admit(candidate)
            candidate.start_from(variables)
            is_large = any(array.dtype.kind == "f" and (np.abs(array) > 1e3).any() for array in feeds.values())
            return referee.check(candidate, Inputs(feeds, is_large=is_large))

    def stored_variables(self, program: Program, options: SessionOptions) -> Mapping[str, Array]:
        with Session(program, options) as session:
            return session.read_variables()


def _attribute(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_attribute, value))
    if isinstance(value, Shape):
        return tf.TensorShape(value.dims)
    return tf.as_dtype(value.value).as_datatype_enum if isinstance(value, DType) else value
