"""Keeps an object in a process of its own, so that a crash or a hang there is an error here."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from cosim.errors import GlucoFmuError, InputError, SimulationError

TIMEOUT_VARIABLE = "GLUCOFMU_FMU_TIMEOUT_S"
_DEFAULT_TIMEOUT_S = 30.0
_SERVE = "from cosim.fmu.worker import serve; serve()"


class WorkerLostError(SimulationError):
    """The worker crashed or hung, and is gone."""

    def __init__(self, subject: str, fate: str, *, hung: bool) -> None:
        super().__init__(f"{subject} {fate}.")
        self.fate = fate
        self.hung = hung


class Worker:
    """Holds `factory(*arguments)` in a child process. `subject` names it in errors.

    The factory, arguments and results must pickle, and the object needs a `close` method.
    A call hangs if it goes for 30 s without returning or calling `report_progress`.
    """

    def __init__(self, subject: str, factory: Callable[..., Any], *arguments: Any) -> None:
        self._subject = subject
        self._timeout_s = _timeout_s()
        # Not multiprocessing: it would rerun the user's script, and is barred inside a pool.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        self._stop = weakref.finalize(self, _stop, self._process, os.getpid())
        try:
            self._exchange((self._timeout_s, factory, arguments))
        except BaseException:
            self.kill()
            raise

    def call(self, method: str, *arguments: Any) -> Any:
        """Return the result of a method of the object, or raise what it raised."""
        return self._exchange((method, arguments))

    def _exchange(self, request: object) -> Any:
        process, began = self._process, time.monotonic()
        assert process.stdin
        assert process.stdout
        try:
            _send(process.stdin, request)
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            self.kill()
            raise self._lost(time.monotonic() - began) from None
        except BaseException:
            self.kill()  # An answer that comes later would be taken for the next call's.
            raise
        if error is not None:
            raise error
        return result

    def _lost(self, waited_s: float) -> WorkerLostError:
        code = self._process.returncode
        if code == 1 and waited_s >= self._timeout_s:
            fate = (
                f"hung: it gave no answer for {self._timeout_s:g} s, and was stopped. "
                f"If it is only slow, set {TIMEOUT_VARIABLE} to more seconds"
            )
            return WorkerLostError(self._subject, fate, hung=True)
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return WorkerLostError(self._subject, f"crashed ({cause})", hung=False)

    @property
    def is_alive(self) -> bool:
        return self._stop.alive

    def close(self) -> None:
        """Close the object and end the process. Calling it again does nothing."""
        if self.is_alive:
            with suppress(GlucoFmuError):
                self.call("close")
            self.kill()

    def kill(self) -> None:
        self._stop()


def _timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    with suppress(ValueError):
        if 0 < (seconds := float(text or _DEFAULT_TIMEOUT_S)) < 1e6:
            return seconds
    raise InputError(f"{TIMEOUT_VARIABLE} is {text!r}. Set it to a number of seconds, such as 120.")


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits finalizers.
        process.kill()
        with suppress(OSError), process:
            pass


def _send(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


class _Watchdog:
    """Ends this process if a call stalls. It needs neither the GIL nor a living parent."""

    timeout_s = 0.0
    due = float("inf")  # When progress is next worth reporting; never, outside a worker's call.

    def arm(self) -> None:
        slack_s = self.timeout_s / 20
        faulthandler.dump_traceback_later(self.timeout_s + slack_s, exit=True, file=2)
        self.due = time.monotonic() + slack_s

    def disarm(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self.due = float("inf")


_watchdog = _Watchdog()


def report_progress() -> None:
    """Tell the worker, if this is one, that a long call is not hanging."""
    if time.monotonic() > _watchdog.due:
        _watchdog.arm()


def serve() -> None:
    """The worker's main loop. It ends when the parent closes the pipe, or dies."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _watchdog.timeout_s, factory, arguments = pickle.load(requests)  # Its imports are not timed.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    with suppress(EOFError, BrokenPipeError):
        hosted, error = _attempt(factory, arguments)
        _send(replies, (None, error))
        while True:
            method, arguments = pickle.load(requests)
            _send(replies, _attempt(getattr(hosted, method), arguments))
    os._exit(0)  # The binary's exit handlers might hang.


def _attempt(function: Callable[..., Any], arguments: Any) -> tuple[Any, Exception | None]:
    _watchdog.arm()
    try:
        return function(*arguments), None
    except GlucoFmuError as error:
        return None, error
    except Exception:
        return None, RuntimeError(f"In the worker process:\n{traceback.format_exc()}")
    finally:
        _watchdog.disarm()
