"""The programs that are loaded in the worker, warm and checked against the original."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import attrs

from passman.clusters.base import ClusterError, Settings
from passman.comparing.inputs import Inputs
from passman.comparing.outcomes import Difference
from passman.comparing.programs import Program, SessionOptions
from passman.comparing.worker import START_SECONDS, Worker, WorkerError
from passman.ir import UsageError

_HOST = "passman.clusters.measured.host:MeasuringHost"
_CLOSE_SECONDS = 5.0


class LoadError(ClusterError):
    """A program failed before it was fed anything."""


class RunError(ClusterError):
    """The worker failed. `culprit` is the key of the program that was running, if one was."""

    def __init__(self, error: WorkerError) -> None:
        super().__init__(str(error))
        self.culprit = error.culprit


@attrs.define(eq=False)
class Pool:
    """When the worker dies, all that it held is forgotten, and the next call starts another."""

    options: SessionOptions
    warm_up_steps: int
    tolerance: float | None
    # The times of each loaded program's first steps. The one that was used last comes last.
    first_steps: dict[str, list[float]] = attrs.field(factory=dict, init=False)
    original: str | None = attrs.field(default=None, init=False)  # its key, while it is loaded
    _worker: Worker | None = attrs.field(default=None, init=False)
    _is_configured: bool = attrs.field(default=False, init=False)

    def start(self) -> Worker:
        """This does not wait for TensorFlow to be imported."""
        try:
            self._worker = self._worker or Worker(_HOST)
        except WorkerError as error:
            raise RunError(error) from None
        return self._worker

    def stop(self) -> None:
        try:
            if self.options.target and self.first_steps:  # servers keep a session until it is closed
                with contextlib.suppress(ClusterError):
                    self.call("unload", list(self.first_steps), timeout=_CLOSE_SECONDS)
        finally:
            self._forget()

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        worker = self.start()
        try:
            if not self._is_configured:
                worker.call("configure", self.options, timeout=START_SECONDS)
                self._is_configured = True
            return worker.call(method, *arguments, timeout=timeout or self.options.timeout_seconds)
        except WorkerError as error:
            raise RunError(error) from None
        finally:
            if not worker.stop.alive:
                self._forget()

    def load_original(self, program: Program) -> None:
        self.unload(list(self.first_steps))
        with self._loading(program, "load_original", self.tolerance):
            if (outcome := self.call("expected", Inputs(program.arrays))).error:
                raise ClusterError(outcome.cause)
        self.original = program.key

    def load(self, program: Program) -> None:
        """Load a program, unless it is still there. If there is an original, it must give the same answers."""
        if program.key in self.first_steps:
            self.first_steps[program.key] = self.first_steps.pop(program.key)
            return
        with self._loading(program, "load"):
            for difference in self.check(program.key, Inputs(program.arrays)) if self.original else ():
                raise ClusterError(f"its answers differ from the original's: {difference}")

    def check(self, key: str, inputs: Inputs) -> list[Difference]:
        return [] if key == self.original else list(self.call("check", key, inputs))

    def time(self, order: Sequence[str]) -> list[float]:
        return list(self.call("time", order))

    def unload(self, keys: Collection[str]) -> None:
        for key in keys:
            self.first_steps.pop(key, None)
        if self.original in keys:
            self.original = None
        if keys and self._worker:
            with contextlib.suppress(ClusterError):
                self.call("unload", list(keys))

    def trim(self, limit: int) -> None:
        """Keep only the original, and the programs that were used last."""
        self.unload(
            [key for key in list(self.first_steps)[: max(0, len(self.first_steps) - limit)] if key != self.original]
        )

    @contextlib.contextmanager
    def _loading(self, program: Program, method: str, *arguments: object) -> Iterator[None]:
        """Load a program, let the caller check it, and warm it up."""
        try:
            self.call(method, program, *arguments)
        except ClusterError as error:
            raise LoadError(f"TensorFlow cannot load it: {error}") from None
        try:
            yield
            self.first_steps[program.key] = self.call("first_steps", program.key, max(self.warm_up_steps, 1))
        except ClusterError:
            self.unload([program.key])
            raise

    def _forget(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker, self._is_configured, self.original = None, False, None
        self.first_steps.clear()


def session_options(settings: Settings, target: str = "") -> SessionOptions:
    if settings.timeout_seconds <= 0 or (settings.threads is not None and settings.threads < 1):
        raise UsageError("a cluster's threads and timeout_seconds must be more than 0")
    return SessionOptions(
        target=target,
        soft_placement=settings.soft_placement,
        threads=settings.threads,
        optimizers=() if settings.disable_optimizer else None,
        timeout_seconds=settings.timeout_seconds,
    )
