"""A process that runs TensorFlow, so that a crash or a hang there is only an error here. It dies with its parent."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import pickle
import pkgutil
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from typing import IO, Any

from passman.ir import PassmanError

_MARK = "\0running "
_PR_SET_PDEATHSIG = 1
_LOG_TAIL_BYTES = 1 << 16
_MESSAGE_LENGTH = 400
_POLL_SECONDS = 2.0
START_SECONDS = 300.0  # to import TensorFlow, which no model is to blame for


class WorkerError(PassmanError):
    """A request failed. `culprit` is the key of the program that was running, if one was."""

    def __init__(self, cause: str, culprit: str | None = None) -> None:
        super().__init__(cause)
        self.culprit = culprit


class Worker:
    """The parent's end. Each call runs a method of the worker's `Host`."""

    def __init__(self, host: str = "passman.comparing.host:Host", environment: Mapping[str, str] = {}) -> None:
        """`host` names the class, since importing it imports TensorFlow."""
        if importlib.util.find_spec("tensorflow") is None:
            raise WorkerError("running a model needs TensorFlow: pip install 'passman-tf[tensorflow]'")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_supervise, args=(host, environment, self._log, self._replies), daemon=True).start()
        started = self._replies.get()
        if isinstance(started, OSError):
            self._log.close()
            raise WorkerError(f"cannot start a process for TensorFlow: {started}")
        self.process: subprocess.Popen[bytes] = started
        self.stop = weakref.finalize(self, _stop, self.process, self._log)

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        """`timeout` is for each load or step. After a crash, a timeout or an interrupt, the worker is stopped."""
        assert self.process.stdin is not None
        try:
            with contextlib.suppress(OSError):  # if it has died, the reply says so
                pickle.dump((method, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
                self.process.stdin.flush()
            reply = self._await_reply(timeout)
            if reply is None:
                raise self._crash()
        except queue.Empty:
            self.process.kill()
            culprit, _ = self._last_words()
            self.stop()
            raise WorkerError(f"TensorFlow did not finish within {timeout:.3g} s", culprit) from None
        except BaseException:
            self.stop()
            raise
        result, cause, culprit = reply
        if cause is not None:
            raise WorkerError(cause, culprit)
        return result

    def _await_reply(self, timeout: float) -> Any:
        """The clock starts again whenever the worker announces a run."""
        since = time.monotonic()
        while (left := since + timeout - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=min(left, _POLL_SECONDS))
            since = max(since, self._last_run()[1])
        raise queue.Empty

    def _last_run(self) -> tuple[str | None, float]:
        """The key and the time of the worker's last announcement, if the end of the log still holds it."""
        runs = re.findall(rf"{_MARK}(\S+) ([0-9.]+)\n", self._log_tail())
        return (runs[-1][0], float(runs[-1][1])) if runs else (None, 0.0)

    def _log_tail(self) -> str:
        start = max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES)
        return os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")

    def _crash(self) -> WorkerError:
        culprit, lines = self._last_words()
        status = self.process.returncode
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        fatal = [line.partition("] ")[2] for line in lines if re.match(r"F[0-9]{4} |[-0-9 :.]+ F ", line)]
        said = fatal[:1] or (lines[-1:] if status > 0 else [])
        return WorkerError(one_line(": ".join([f"TensorFlow crashed ({how})", *said])), culprit)

    def _last_words(self) -> tuple[str | None, list[str]]:
        """The program that the dead worker was running, and what it logged since it began to."""
        self.process.wait()
        return self._last_run()[0], self._log_tail().rpartition(_MARK)[2].splitlines()


def one_line(text: str) -> str:
    """Text that may come from a model, made short and safe for a terminal."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split())[: _MESSAGE_LENGTH + 1])
    return line if len(line) <= _MESSAGE_LENGTH else f"{line[:_MESSAGE_LENGTH]}..."


def _supervise(host: str, settings: Mapping[str, str], log: IO[bytes], replies: queue.SimpleQueue[Any]) -> None:
    """Start the worker and pass on its replies. Linux ties a child's life to the thread that started it: this one."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({host!r})"]
    environment = {"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment |= settings
    try:  # in a session of its own, Ctrl-C reaches only the parent, which then stops it
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, env=environment, start_new_session=True
        )
    except OSError as error:
        replies.put(error)
        return
    replies.put(process)
    assert process.stdout is not None
    with process.stdout:
        _forward(process.stdout, replies)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(10)  # let it report its own exit status
    process.kill()
    replies.put(None)


def _forward(stream: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(stream))


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    log.close()
    if process.stdin:
        with contextlib.suppress(OSError):
            process.stdin.close()


def serve(host: str) -> None:
    """The worker's end."""
    if sys.platform == "linux":  # this works even while TensorFlow holds the interpreter lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a model may print
    running = None

    def listen() -> None:
        try:
            _forward(os.fdopen(0, "rb"), requests)
        finally:
            os._exit(1)

    def announce(key: str) -> None:
        """The log outlasts a crash, and writing to it wakes no other process in the middle of a measurement."""
        nonlocal running
        running = key
        os.write(2, f"{_MARK}{key} {time.monotonic()}\n".encode())

    threading.Thread(target=listen, daemon=True).start()
    from passman.comparing.sessions import cause_of

    served = pkgutil.resolve_name(host)(announce)
    while True:
        method, arguments = requests.get()
        try:
            reply = getattr(served, method)(*arguments), None, None
        except Exception as error:
            reply = None, one_line(cause_of(error)), running  # type: ignore[assignment]
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
