"""The programs that are loaded in the worker, warm and checked against the original."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import attrs

from passman.clusters.base import ClusterError, Settings
from passman.clusters.measured.programs import Program
from passman.clusters.measured.worker import Worker

_START_SECONDS = 300.0  # to import TensorFlow, which no model is to blame for
_CLOSE_SECONDS = 5.0


class LoadError(ClusterError):
    """A program failed before it was fed anything."""


@attrs.define(eq=False)
class Pool:
    """When the worker dies, all that it held is forgotten, and the next call starts another."""

    target: str
    settings: Settings
    tolerance: float
    # The times of each loaded program's first steps. The one that was used last comes last.
    first_steps: dict[str, list[float]] = attrs.field(factory=dict, init=False)
    # What the original does not repeat, or None while the worker has no reference.
    unstable: list[str] | None = attrs.field(default=None, init=False)
    _worker: Worker | None = attrs.field(default=None, init=False)
    _is_configured: bool = attrs.field(default=False, init=False)

    def start(self) -> Worker:
        """This does not wait for TensorFlow to be imported."""
        if self._worker is None:
            self._worker = Worker()
        return self._worker

    def stop(self) -> None:
        try:
            if self.target and self.first_steps:  # servers keep a session until it is closed
                with contextlib.suppress(ClusterError):
                    self.call("unload", list(self.first_steps), timeout=_CLOSE_SECONDS)
        finally:
            self._forget()

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        worker = self.start()
        try:
            if not self._is_configured:
                worker.call("configure", self.target, self.settings, timeout=_START_SECONDS)
                self._is_configured = True
            return worker.call(method, *arguments, timeout=timeout or self.settings.timeout_seconds)
        finally:
            if not worker.stop.alive:
                self._forget()

    def load_original(self, program: Program) -> None:
        with_variables = program.folder is None or program.writes_variables
        self._load(program, "record", program.key, with_variables)
        try:
            self.unstable = self.call("probe", program, self.tolerance, timeout=10 * self.settings.timeout_seconds)
        except ClusterError:
            self.unload([program.key])
            raise

    def load(self, program: Program) -> None:
        """Load a program, unless it is still there. It is checked if there is a reference."""
        if program.key in self.first_steps:
            self.first_steps[program.key] = self.first_steps.pop(program.key)
        elif self.unstable is None:
            self._load(program)
        else:
            self._load(program, "check", program.key, program.folder is not None, self.tolerance)

    def time(self, order: Sequence[str]) -> list[float]:
        usual = sum(min(self.first_steps[key]) for key in set(order))
        seconds: list[float] = self.call("time", order, timeout=self.settings.timeout_seconds + usual)
        return seconds

    def unload(self, keys: Collection[str]) -> None:
        for key in keys:
            self.first_steps.pop(key, None)
        if keys and self._worker:
            with contextlib.suppress(ClusterError):
                self.call("unload", list(keys))

    def trim(self, limit: int) -> None:
        """Keep only the programs that were used last."""
        self.unload(list(self.first_steps)[: max(0, len(self.first_steps) - limit)])

    def _load(self, program: Program, *first_step: Any) -> None:
        try:
            self.call("load", program)
        except ClusterError as error:
            raise LoadError(f"TensorFlow cannot load it: {error}") from None
        try:
            seconds = [self.call(*first_step)] if first_step else []
            while len(seconds) < max(self.settings.warm_up_steps, 1):  # TensorFlow prepares a step when it first runs
                seconds += self.call("time", [program.key])
        except ClusterError:
            self.unload([program.key])
            raise
        self.first_steps[program.key] = seconds

    def _forget(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker, self._is_configured, self.unstable = None, False, None
        self.first_steps.clear()
