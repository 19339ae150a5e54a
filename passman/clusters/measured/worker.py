"""A process that runs TensorFlow, so that a crash or a hang there is only an error here. It dies with its parent."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from typing import IO, Any

from passman.clusters.base import ClusterError

_MARK = "\0running "
_PR_SET_PDEATHSIG = 1
_LOG_TAIL_BYTES = 1 << 16
_MESSAGE_LENGTH = 400


class WorkerError(ClusterError):
    """A request failed. `culprit` is the key of the program that was running, if one was."""

    def __init__(self, cause: str, culprit: str | None = None) -> None:
        super().__init__(cause)
        self.culprit = culprit


class Worker:
    """The parent's end. Each call runs a method of the worker's `Bench`."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_supervise, args=(self._log, self._replies), daemon=True).start()
        started = self._replies.get()
        if isinstance(started, OSError):
            self._log.close()
            raise ClusterError(f"cannot start a process for TensorFlow: {started}")
        self.process: subprocess.Popen[bytes] = started
        self.stop = weakref.finalize(self, _stop, self.process, self._log)

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        """After a crash, a timeout or an interrupt, the worker is stopped."""
        assert self.process.stdin is not None
        try:
            with contextlib.suppress(OSError):  # if it has died, the reply says so
                pickle.dump((method, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
                self.process.stdin.flush()
            reply = self._replies.get(timeout=min(timeout, threading.TIMEOUT_MAX))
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
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        _, found, tail = self._log.read().decode(errors="replace").rpartition(_MARK)
        lines = tail.splitlines()
        return (lines[0], lines[1:]) if found and lines else (None, lines)


def one_line(text: str) -> str:
    """Text that may come from a model, made short and safe for a terminal."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split())[: _MESSAGE_LENGTH + 1])
    return line if len(line) <= _MESSAGE_LENGTH else f"{line[:_MESSAGE_LENGTH]}..."


def _supervise(log: IO[bytes], replies: queue.SimpleQueue[Any]) -> None:
    """Start the worker and pass on its replies. Linux ties a child's life to the thread that started it: this one."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = {"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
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


def serve() -> None:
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
        os.write(2, f"{_MARK}{key}\n".encode())

    threading.Thread(target=listen, daemon=True).start()
    from passman.clusters.measured.bench import Bench
    from passman.clusters.measured.sessions import cause_of

    bench = Bench(announce)
    while True:
        method, arguments = requests.get()
        try:
            reply = getattr(bench, method)(*arguments), None, None
        except Exception as error:
            reply = None, one_line(cause_of(error)), running  # type: ignore[assignment]
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
